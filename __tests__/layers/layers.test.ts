import {
  BatchNorm1d,
  Dropout,
  Embedding,
  GELU,
  LayerNorm,
  Linear,
  manualSeed,
  memoryStats,
  ones,
  Parameter,
  rand,
  randn,
  ReLU,
  Sequential,
  tensor,
  tidy,
  withEmptyWeights,
  zeros,
  type TensorOptions,
} from 'module-device';
import { expectClose, flatten } from '../support/close';
import { describeEachDevice, describeEachGpu } from '../support/devices';

function weighted(options?: TensorOptions) {
  return new Sequential(
    new Embedding(5, 4, options),
    new Linear(4, 3, options),
    new LayerNorm(3, options),
    new BatchNorm1d(3, options),
  );
}

test("layers have PyTorch's keys, shapes and dtypes", () => {
  const entries = [...weighted({ dtype: 'float16' }).stateDict()];
  expect(entries.map(([key, value]) => `${key} ${value.dtype}[${value.shape.join()}]`)).toEqual([
    '0.weight float16[5,4]',
    '1.weight float16[3,4]',
    '1.bias float16[3]',
    '2.weight float16[3]',
    '2.bias float16[3]',
    '3.weight float16[3]',
    '3.bias float16[3]',
    '3.running_mean float16[3]',
    '3.running_var float16[3]',
    '3.num_batches_tracked int64[]',
  ]);
  expect([...new Linear(2, 2, { bias: false }).stateDict().keys()]).toEqual(['weight']);
});

describe('initial values', () => {
  beforeEach(() => manualSeed(1));

  test('of Linear are uniform within one over the root of its input size', () => {
    for (const parameter of new Linear(16, 4096).parameters()) {
      expect(parameter.abs().max().item()).toBeLessThanOrEqual(0.25);
      expectClose([parameter.mean().item(), parameter.abs().mean().item()], [0, 0.125], {
        atol: 0.01,
      });
    }
  });

  test('of Embedding are standard normal', () => {
    const { weight } = new Embedding(200, 200);
    expectClose([weight.mean().item(), weight.pow(2).mean().item()], [0, 1], { atol: 0.03 });
  });

  test('of the normalising layers are ones and zeros', () => {
    const values = new Sequential(new LayerNorm(1), new BatchNorm1d(1)).stateDict().values();
    expect(Array.from(values, (value) => value.item())).toEqual([1, 0, 1, 0, 0, 1, 0]);
  });

  test('are not drawn inside withEmptyWeights, where only buffers are real', () => {
    const expected = rand([3]);
    manualSeed(1);
    const model = withEmptyWeights(() => new Sequential(weighted(), new Linear(2 ** 20, 2 ** 20)));
    expect(rand([3]).toArray()).toEqual(expected.toArray());
    expect(new Set(model.parameters().map(({ device }) => device.type))).toEqual(new Set(['meta']));
    expect(model.buffers().map(({ device }) => device.type)).toEqual(['cpu', 'cpu', 'cpu']);
  });
});

test.each<[RegExp, () => unknown]>([
  [/Linear: the input size must be at least 0/, () => new Linear(-1, 2)],
  [/Linear: the output size must be a whole number/, () => new Linear(2, undefined as never)],
  [/Linear: bias must be true or false/, () => new Linear(2, 2, { bias: 0 as never })],
  [/Linear: the options must be an object/, () => new Linear(2, 2, false as never)],
  [/Embedding: weights cannot be int32/, () => new Embedding(2, 2, { dtype: 'int32' })],
  [/LayerNorm: unknown option 'epsilon'/, () => new LayerNorm(2, { epsilon: 1 } as never)],
  [/LayerNorm: eps must be finite and at least 0/, () => new LayerNorm(2, { eps: NaN })],
  [/BatchNorm1d: momentum must be from 0 to 1/, () => new BatchNorm1d(2, { momentum: 2 })],
  [/Dropout: the probability must be from 0 to 1/, () => new Dropout(1.5)],
  [/GELU: approximate must be/, () => new GELU({ approximate: true as never })],
  [/Linear: the shapes \[4, 5\] and \[3, 2\]/, () => new Linear(2, 3).forward(zeros([4, 5]))],
  [/Linear: the shapes \[\] and \[1, 1\]/, () => new Linear(1, 1).forward(zeros([]))],
  [/Linear: .* float16 and float32/, () => new Linear(1, 1).forward(zeros([1]).to('float16'))],
  [/Embedding: the indices must be int32 or int64/, () => new Embedding(2, 2).forward(zeros([1]))],
  [/LayerNorm: the shapes \[3, 2\] and \[3\]/, () => new LayerNorm(3).forward(zeros([3, 2]))],
  [/BatchNorm1d: the shapes \[3\] and \[3\]/, () => new BatchNorm1d(3).forward(zeros([3]))],
  [/BatchNorm1d: the shapes \[3, 2\] and \[3\]/, () => new BatchNorm1d(3).forward(zeros([3, 2]))],
  [/one value for each channel/, () => new BatchNorm1d(3).forward(zeros([1, 3]))],
  [/ReLU: expected a Tensor/, () => new ReLU().forward([1] as never)],
])('bad input is refused: %s', (message, run) => {
  expect(run).toThrow(message);
});

describeEachDevice('layers', (device) => {
  test('ReLU and GELU are their operations', () => {
    const x = tensor([-1.5, 0.5], { device });
    const options = { approximate: 'tanh' } as const;
    expect(new ReLU().forward(x).toArray()).toEqual([0, 0.5]);
    expect(new GELU().forward(x).toArray()).toEqual(x.gelu().toArray());
    expect(new GELU(options).forward(x).toArray()).toEqual(x.gelu(options).toArray());
  });

  test('Embedding refuses an index beyond its table', () => {
    const indices = tensor([2], { dtype: 'int32', device });
    expect(() => new Embedding(2, 2, { device }).forward(indices).toArray()).toThrow(RangeError);
  });

  test('BatchNorm1d counts batches in training only', () => {
    const layer = new BatchNorm1d(2, { device });
    const x = randn([4, 2], { device });
    for (const training of [true, false, true]) layer.train(training).forward(x);
    expect(layer.num_batches_tracked.item()).toBe(2);
  });

  test('BatchNorm1d keeps its digits where the mean is far larger than the deviation', () => {
    const layer = new BatchNorm1d(1, { device, eps: 0 }).eval();
    layer.running_mean.copyFrom(tensor([1e6]));
    layer.running_var.copyFrom(tensor([0.01]));
    expectClose(layer.forward(tensor([[1e6 + 0.125]], { device })), tensor([[1.25]]));
  });

  test('BatchNorm1d gives gradients for two batches before one backward', () => {
    const layer = new BatchNorm1d(2, { device });
    const [first, second] = [3, 4].map((size) => layer.forward(randn([size, 2], { device })).sum());
    first.add(second).backward();
    expect(layer.bias.grad?.toArray()).toEqual([7, 7]);
  });

  test('Dropout zeroes its share, scales the rest, and does the same to gradients', () => {
    manualSeed(1);
    const x = new Parameter(ones([4000], { device }));
    const y = new Dropout(0.75).forward(x);
    y.sum().backward();
    expect(new Set(flatten(y))).toEqual(new Set([0, 4]));
    expectClose(y.mean(), 1, { atol: 0.1 });
    expect(x.grad?.toArray()).toEqual(y.toArray());
    expect(new Dropout(1).forward(x).sum().item()).toBe(0);
  });

  test('Dropout passes its input on after eval, in a handle of its own', () => {
    const x = new Parameter(ones([8], { device }));
    const y = new Dropout(0.9).eval().forward(x);
    y.sum().backward();
    y.dispose();
    expect([x.sum().item(), x.grad?.sum().item()]).toEqual([8, 8]);
  });
});

describeEachGpu('layers', (device) => {
  test('start from, and drop, the same numbers as on the CPU', () => {
    const numbers = (options?: TensorOptions) => {
      manualSeed(5);
      const tensors = [
        ...weighted(options).parameters(),
        new Dropout().forward(ones([64], options)),
      ];
      return tensors.map(flatten);
    };
    expect(numbers({ device })).toEqual(numbers());
  });

  test('hold no memory after dispose, with no help from tidy or the collector', () => {
    const before = memoryStats(device).allocated;
    const embedding = new Embedding(5, 4, { device });
    const linear = new Linear(4, 3, { device });
    const layerNorm = new LayerNorm(3, { device });
    const batchNorm = new BatchNorm1d(3, { device });
    {
      using indices = tensor([1, 2, 4], { dtype: 'int32', device });
      using vectors = embedding.forward(indices);
      using projected = linear.forward(vectors);
      using normalized = layerNorm.forward(projected);
      using output = batchNorm.forward(normalized);
      tidy(() => output.sum().backward());
    }
    for (const layer of [embedding, linear, layerNorm, batchNorm]) layer.dispose();
    expect(memoryStats(device).allocated).toBe(before);
  });
});
