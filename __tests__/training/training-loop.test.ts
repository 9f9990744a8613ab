import {
  AdamW,
  crossEntropy,
  cuda,
  DataLoader,
  DeviceMismatchError,
  Linear,
  manualSeed,
  Module,
  OutOfMemoryError,
  tensor,
  tidy,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { runExample } from '../support/programs';
import {
  newClassifier,
  newSamples,
  numbersOf,
  stateDevices,
  train,
  trainStep,
} from '../support/training';

describeEachDevice('a training step', (device) => {
  test.each([3, -1])('with the label %i is a RangeError, and training can go on', (label) => {
    const model = newClassifier().to(device);
    const optimizer = new AdamW(model.parameters(), { lr: 0.05 });
    const batch = [newSamples(2)[0], tensor([0, label], { dtype: 'int32' })];
    const step = () => tidy(() => trainStep(model, optimizer, batch));
    expect(step).toThrow(RangeError);
    expect(step).toThrow(`Index ${label} is out of range for a dimension of size 3`);

    const losses = train(model, optimizer, 5);
    expect(losses[4]).toBeLessThan(losses[0]);
  });
});

describeEachGpu('labels left on the CPU', (gpu) => {
  test('are a DeviceMismatchError that says how to move them', () => {
    const [features, labels] = newSamples();
    const logits = newClassifier().to(gpu).forward(features.to(gpu));
    expect(() => crossEntropy(logits, labels)).toThrow(DeviceMismatchError);
    expect(() => crossEntropy(logits, labels)).toThrow(
      new RegExp(`crossEntropy.*\\.to\\('${gpu}'\\)`),
    );
  });
});

class Spread extends Module {
  readonly first: Linear;
  readonly second: Linear;

  constructor(from: string, to: string) {
    super();
    manualSeed(1);
    this.first = new Linear(4, 8).to(from);
    this.second = new Linear(8, 3).to(to);
  }

  forward(features: Tensor): Tensor {
    return this.second.forward(this.first.forward(features).relu().to(this.second.weight.device));
  }
}

describeEachGpu(
  'a model spread over two GPUs by hand',
  () => {
    test('trains as it does on the CPU, with its state beside each parameter', () => {
      const models = [new Spread('cuda:0', 'cuda:1'), new Spread('cpu', 'cpu')];
      const optimizers = models.map((model) => new AdamW(model.parameters(), { lr: 0.05 }));
      const [spread, whole] = models.map((model, at) => train(model, optimizers[at], 10));
      expectClose(spread, whole);
      expect(spread[9]).toBeLessThan(spread[0] * 0.6);
      expect(stateDevices(optimizers[0])).toEqual(['cuda:0', 'cuda:1']);
    });
  },
  2,
);

describe('GPU memory in a training loop', () => {
  test('too large a batch is an OutOfMemoryError that leaves no trace in the run', () => {
    using _simulation = simulateCuda({ memory: '256KiB' });
    const [model, twin] = [newClassifier(64).cuda(), newClassifier(64)];
    const [optimizer, twinOptimizer] = [model, twin].map((each) => new AdamW(each.parameters()));
    train(model, optimizer, 1);
    optimizer.zeroGrad();
    const held = cuda.memoryAllocated();

    // The first fails on the way forward, and the second on the way back.
    for (const rows of [4096, 300]) {
      const step = () => trainStep(model, optimizer, newSamples(rows));
      expect(() => tidy(step)).toThrow(OutOfMemoryError);
      expect(cuda.memoryAllocated()).toBe(held);
    }
    expectClose(train(model, optimizer, 2), train(twin, twinOptimizer, 3).slice(1));
    expectClose(numbersOf(model), numbersOf(twin));
  });

  test('is flat over 1,000 steps with tidy, and without it they fit in twice that peak', () => {
    const run = (step: (action: () => number) => number) => {
      const model = newClassifier().cuda();
      const optimizer = new AdamW(model.parameters());
      const samples = newSamples();
      return Array.from({ length: 1000 }, () => step(() => trainStep(model, optimizer, samples)));
    };

    using _roomy = simulateCuda();
    const readings: string[] = [];
    const tidyLosses = run((action) => {
      const loss = tidy(action);
      readings.push(`${cuda.memoryAllocated()} of ${cuda.memoryReserved()}`);
      return loss;
    });
    expect(new Set(readings).size).toBe(1);

    using _tight = simulateCuda({ memory: 2 * cuda.maxMemoryAllocated() });
    expect(run((action) => action())).toEqual(tidyLosses);
  });

  test('is flat over passes of a DataLoader whose batches are declared with using', () => {
    using _simulation = simulateCuda();
    const model = newClassifier().cuda();
    const optimizer = new AdamW(model.parameters());
    const loader = new DataLoader(newSamples(20), { batchSize: 6, shuffle: true, device: 'cuda' });
    const readings = Array.from({ length: 5 }, () => {
      for (using batch of loader) tidy(() => trainStep(model, optimizer, batch));
      return cuda.memoryAllocated();
    });
    expect(new Set(readings).size).toBe(1);
  });
});

describe('examples/train-iris', () => {
  test.each([
    ['cpu', 'cuda:0'],
    ['cuda:0', 'cpu'],
  ])('reaches 90%% held-out accuracy on %s, and the same once reloaded on %s', (first, second) => {
    const output = runExample('train-iris', '--device', first);
    const results = [...output.matchAll(/^Held-out accuracy on (\S+).*: ([\d.]+)%/gm)];
    expect(results.map(([, device]) => device)).toEqual([first, second]);
    expect(Number(results[0][2])).toBeGreaterThanOrEqual(90);
    expect(results[1][2]).toBe(results[0][2]);
    expect(output).toMatch(/Epoch +\d+\/\d+ .*loss \d/);
  });
});
