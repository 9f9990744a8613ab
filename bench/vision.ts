/** ResNet-18 with seeded weights, against PyTorch eager. */
import { manualSeed, randn, type DType } from 'module-device';
import { AS_FAST, speedRows, timeOn, type Benchmark } from './harness';
import { inTurns, runPython } from './python';
import { sized } from './settings';

const CALLS = 3;
const SIDE = sized(224, 8);
const config = {
  depths: sized([2, 2, 2, 2], [1, 1]),
  width: sized(64, 2),
  classes: sized(1000, 3),
};

function resNet(device: 'cpu' | 'cuda', dtype: DType, batch: number): Benchmark {
  const needsGpu = device === 'cuda';
  const shape = [sized(batch, 1), 3, SIDE, SIDE];
  const run = async () => {
    // Loaded only now, since a checkout given to --against may lack it.
    const { ResNet } = await import('../examples/models/resnet.js');
    manualSeed(0);
    using model = new ResNet(config).to({ device, dtype }).eval();
    using images = randn(shape, { device, dtype });
    const time = () => timeOn(device, () => model.forward(images), CALLS);
    const plan = { device, dtype, config, shape, calls: CALLS };
    const { seconds, references } = inTurns(needsGpu ? 1 : 5, time, () =>
      runPython('vision.py', plan),
    );
    const title = `ResNet-18, batch of ${batch}, ${needsGpu ? 'GPU' : 'CPU'}, ${dtype}`;
    return speedRows(title, seconds, references, { PyTorch: AS_FAST });
  };
  return { name: `vision/${needsGpu ? `gpu-${dtype}` : 'cpu'}-resnet18-${batch}`, needsGpu, run };
}

export const vision: Benchmark[] = [
  resNet('cpu', 'float32', 1),
  resNet('cuda', 'float32', 1),
  resNet('cuda', 'float32', 32),
  resNet('cuda', 'float16', 32),
];
