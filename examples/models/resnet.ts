/** ResNet-18 and ResNet-34, with the names of timm's and torchvision's checkpoints. */
import {
  BatchNorm2d,
  Conv2d,
  Linear,
  loadModel,
  MaxPool2d,
  Module,
  module_device,
  ModuleList,
  noSplit,
  Sequential,
  tidy,
  withEmptyWeights,
  type Device,
  type LoadModelOptions,
  type Tensor,
} from 'module-device';
import { readConfig } from './pretrained';

export interface ResNetConfig {
  /** The blocks of each stage. Stages after the first halve the image and double the channels. */
  depths: readonly number[];
  /** The channels of the first stage. */
  width: number;
  classes: number;
}

/** How a checkpoint wants its images, named as in the `pretrained_cfg` of timm's config.json. */
export interface Preprocessing {
  input_size: [channels: number, height: number, width: number];
  interpolation: string;
  crop_pct: number;
  mean: number[];
  std: number[];
}

interface TimmConfig {
  architecture: string;
  num_classes: number;
  pretrained_cfg: Preprocessing;
}

const DEPTHS = new Map([
  ['resnet18', [2, 2, 2, 2]],
  ['resnet34', [3, 4, 6, 3]],
]);

/** The batch norm that follows each convolution makes a bias needless. */
function conv(inputs: number, outputs: number, kernel: number, stride = 1): Conv2d {
  return new Conv2d(inputs, outputs, kernel, { stride, padding: (kernel - 1) / 2, bias: false });
}

// The residual sum needs a block's input and output on one device.
@noSplit
class BasicBlock extends Module {
  readonly conv1: Conv2d;
  readonly bn1: BatchNorm2d;
  readonly conv2: Conv2d;
  readonly bn2: BatchNorm2d;
  readonly downsample: Sequential | undefined;

  constructor(inputs: number, outputs: number) {
    super();
    const stride = inputs === outputs ? 1 : 2;
    this.conv1 = conv(inputs, outputs, 3, stride);
    this.bn1 = new BatchNorm2d(outputs);
    this.conv2 = conv(outputs, outputs, 3);
    this.bn2 = new BatchNorm2d(outputs);
    if (stride > 1) {
      this.downsample = new Sequential(conv(inputs, outputs, 1, stride), new BatchNorm2d(outputs));
    }
  }

  forward(x: Tensor): Tensor {
    // Memory that is freed step by step is reused while it is still in the cache.
    return tidy(() => {
      const hidden = tidy(() => this.bn1.forward(this.conv1.forward(x)).relu());
      const change = tidy(() => this.bn2.forward(this.conv2.forward(hidden)));
      return change.add(this.downsample?.forward(x) ?? x).relu();
    });
  }
}

function stage(index: number, { depths, width }: ResNetConfig): Sequential {
  const outputs = width * 2 ** index;
  const blocks = Array.from(
    { length: depths[index] },
    (_, block) => new BasicBlock(block === 0 && index > 0 ? outputs / 2 : outputs, outputs),
  );
  return new Sequential(...blocks);
}

@module_device({ persistentDummy: false })
export class ResNet extends Module {
  declare readonly device: Device;
  readonly conv1: Conv2d;
  readonly bn1: BatchNorm2d;
  readonly pool = new MaxPool2d(3, { stride: 2, padding: 1 });
  readonly stages: ModuleList<Sequential>;
  readonly fc: Linear;

  constructor(config: ResNetConfig) {
    super();
    const { depths, width, classes } = config;
    this.conv1 = conv(3, width, 7, 2);
    this.bn1 = new BatchNorm2d(width);
    this.stages = new ModuleList(depths.map((_, index) => stage(index, config)));
    this.fc = new Linear(width * 2 ** (depths.length - 1), classes);
  }

  /** From `[batch, 3, height, width]` to the logits, `[batch, classes]`. */
  forward(images: Tensor): Tensor {
    return tidy(() => {
      // ReLU commutes with the maximum, and has a quarter of the work after it.
      let x = tidy(() => this.pool.forward(this.bn1.forward(this.conv1.forward(images))).relu());
      for (const blocks of this.stages) {
        using input = x;
        x = tidy(() => blocks.forward(input));
      }
      const [batch, channels, height, width] = x.shape;
      return this.fc.forward(x.reshape([batch, channels, height * width]).mean(2));
    });
  }
}

export function readTimmConfig(folder: string): TimmConfig {
  return readConfig(folder, {}) as TimmConfig;
}

/** Checkpoints count their stages from `layer1`. */
function resNetKey(fileKey: string): string {
  return fileKey.replace(/^layer(\d)/, (_, number: string) => `stages.${Number(number) - 1}`);
}

/** Loads one of timm's checkpoints, ready for inference. */
export async function loadResNet(folder: string, options?: LoadModelOptions): Promise<ResNet> {
  const { architecture, num_classes: classes } = readTimmConfig(folder);
  const depths = DEPTHS.get(architecture);
  if (!depths) {
    throw new Error(
      `The model in ${folder} has architecture ${JSON.stringify(architecture)}. ` +
        `Choose one of timm's with ${[...DEPTHS.keys()].join(' or ')}.`,
    );
  }
  const model = withEmptyWeights(() => new ResNet({ depths, width: 64, classes }));
  await loadModel(model, folder, { ...options, mapKey: resNetKey });
  return model.eval();
}
