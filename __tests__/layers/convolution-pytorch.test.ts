import { BatchNorm2d, Conv1d, Conv2d, MaxPool2d } from 'module-device';
import type { ConvOptions, MaxPoolOptions, Size2d } from 'module-device';
import type { Parameter, Tensor } from 'module-device';
import { ResNet } from '../../examples/models/resnet';
import { build, describeFixtures } from '../support/fixtures';
import { batchNormCall } from './batch-norm-call';

function convolve(x: Tensor, weight: Parameter, bias: Parameter, options: ConvOptions<number>) {
  const [outputs, inGroup, ...kernel] = weight.shape;
  const inputs = inGroup * (options.groups ?? 1);
  const layer =
    kernel.length === 1
      ? new Conv1d(inputs, outputs, kernel[0], options)
      : new Conv2d(inputs, outputs, [kernel[0], kernel[1]], options);
  expect(layer.weight.shape).toEqual(weight.shape);
  return Object.assign(layer, { weight, bias }).forward(x);
}

/** As in scripts/fixtures/resnet.py. */
function smallResNet(images: Tensor): Tensor {
  const model = new ResNet({ depths: [1, 2], width: 4, classes: 5 });
  const state = [...model.stateDict()].map(([key, { shape, dtype }], seed): [string, Tensor] => {
    const recipe = { shape: [...shape], positive: key.endsWith('var') };
    return [key, build(recipe, seed, model.device).div(4).to(dtype)];
  });
  model.loadStateDict(new Map(state));
  return model.to(images.device).eval().forward(images);
}

const CALLS = {
  Conv1d: convolve,
  Conv2d: convolve,
  ResNet: smallResNet,

  MaxPool2d: (x: Tensor, kernel: Size2d, options: MaxPoolOptions) =>
    new MaxPool2d(kernel, options).forward(x),

  BatchNorm2d: batchNormCall(BatchNorm2d),
};

describeFixtures('convolutional layers', 'convolution.json', CALLS);
