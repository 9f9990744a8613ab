import {
  BatchNorm1d,
  cat,
  crossEntropy,
  device,
  DeviceMismatchError,
  Embedding,
  emptyCache,
  LayerNorm,
  Linear,
  memoryStats,
  Module,
  mseLoss,
  ones,
  Sequential,
  stack,
  where,
  withEmptyWeights,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachCudaGpu, describeEachGpu } from '../support/devices';

class Net extends Module {
  encoder = new Sequential(new Linear(2, 2));
  head = new Linear(2, 2);
}

function mismatchOf(run: () => unknown): DeviceMismatchError {
  try {
    run();
  } catch (error) {
    if (error instanceof DeviceMismatchError) return error;
    throw error;
  }
  throw new Error('There was no mismatch.');
}

const arithmetic = ['add', 'sub', 'mul', 'div', 'pow', 'maximum', 'minimum', 'matmul'] as const;
const comparisons = ['eq', 'ne', 'lt', 'le', 'gt', 'ge'] as const;
type Use = [operation: string, run: (a: Tensor, b: Tensor) => unknown];

const uses: Use[] = [
  ...[...arithmetic, ...comparisons].map((name): Use => [name, (a, b) => a[name](b)]),
  ['maskedFill', (a, b) => a.maskedFill(b.gt(0), 0)],
  ['maskedFill', (a, b) => a.maskedFill(a.gt(0), b)],
  ['indexSelect', (a, b) => a.indexSelect(0, b.to('int64'))],
  ['gather', (a, b) => a.gather(0, b.to('int64'))],
  ['scatter', (a, b) => a.scatter(0, b.to('int64'), 1)],
  ['scatter', (a, b) => a.scatter(0, a.to('int64'), b)],
  ['clamp', (a, b) => a.clamp(undefined, b)],
  ['cat', (a, b) => cat([a, a, b], 0)],
  ['stack', (a, b) => stack([a, a, b])],
  ['where', (a, b) => where(a.gt(0), 0, b)],
  ['where', (a, b) => where(a.gt(0), b, a)],
  ['crossEntropy', (a, b) => crossEntropy(a, b.to('int64'))],
  ['mseLoss', mseLoss],
  ['grad', (a, b) => (a.grad = b)],
];

describeEachGpu('tensors on two devices', (gpu) => {
  test.each(uses)('are refused by %s, in either order, scalars too', (operation, run) => {
    for (const shape of [[2], []]) {
      const [onGpu, onCpu] = [ones(shape, { device: gpu }), ones(shape)];
      for (const error of [
        mismatchOf(() => run(onGpu, onCpu)),
        mismatchOf(() => run(onCpu, onGpu)),
      ]) {
        expect(error).toMatchObject({ code: 'ERR_DEVICE_MISMATCH', operation, path: undefined });
        expect(error.message).toBe(
          `Expected all tensors to be on the same device, but found at least two devices, ${gpu} ` +
            `and cpu! This was in ${operation}. Move the tensor that is on cpu with .to('${gpu}').`,
        );
      }
    }
  });

  test('name the parameter, and the move that mends it', () => {
    const error = mismatchOf(() => new Net().to(gpu).encoder.forward(ones([2])));
    expect(error.path).toBe('encoder.0.weight');
    expect(error.message).toMatch(
      new RegExp(`encoder\\.0\\.weight is on ${gpu}\\. .*input with \\.to\\('${gpu}'\\)`),
    );
  });

  test('name a parameter that is any of several operands', () => {
    const { weight } = new Net().to(gpu).head;
    const [onGpu, onCpu] = [ones([2, 2], { device: gpu }), ones([2, 2])];
    expect(mismatchOf(() => cat([onGpu, onCpu, weight])).path).toBe('head.weight');
    expect(mismatchOf(() => where(onGpu.gt(0), weight, onCpu)).path).toBe('head.weight');
  });

  test('say so when it is the model that was left behind', () => {
    const net = new Net();
    const error = mismatchOf(() => net.head.forward(ones([2], { device: gpu })));
    expect(error.devices).toEqual([gpu, device('cpu')]);
    expect(error.message).toMatch(
      new RegExp(`head\\.weight is on cpu\\. .*the model with \\.to\\('${gpu}'\\)`),
    );
  });

  test('name the parameter behind a view, unless it has moved on', () => {
    const net = new Net().to(gpu);
    const view = net.head.weight.transpose(0, 1).slice(1, 0, 1);
    expect(mismatchOf(() => ones([2]).matmul(view)).path).toBe('head.weight');
    net.cpu();
    expect(mismatchOf(() => ones([2]).matmul(view)).path).toBeUndefined();
  });

  test('cost no memory to name: a view that stayed behind does not hold the new storage', () => {
    const viewOfDroppedModel = () => {
      const net = new Net();
      const view = net.head.weight.detach();
      net.to(gpu);
      return view;
    };
    const before = memoryStats(gpu).allocated;
    const view = viewOfDroppedModel();
    emptyCache(gpu);
    expect([memoryStats(gpu).allocated, view.device.type]).toEqual([before, 'cpu']);
  });

  test('are refused by every layer with weights', () => {
    for (const layer of [new Embedding(2, 2), new LayerNorm(2), new BatchNorm1d(2)]) {
      const error = mismatchOf(() => layer.to(gpu).forward(ones([2, 2])));
      expect([error.operation, error.path]).toEqual([layer.constructor.name, 'weight']);
    }
  });
});

describeEachCudaGpu('tensors on two devices', (gpu) => {
  test('are told apart when a simulation gives both one name', () => {
    const earlier = ones([1], { device: gpu });
    using _simulation = simulateCuda();
    const { message } = mismatchOf(() => earlier.add(ones([1], { device: gpu })));
    expect(message).toMatch(/made before the current simulation/);
  });
});

describeEachGpu(
  'tensors on two GPUs',
  (gpu) => {
    test("are refused, with the parameter's GPU first", () => {
      const layer = new Linear(2, 2, { device: 1 });
      const error = mismatchOf(() => layer.forward(ones([2], { device: gpu })));
      expect(error.message).toMatch(/cuda:1 and cuda:0!.*input with \.to\('cuda:1'\)/);
    });
  },
  2,
);

test('a model without weights says to load them', () => {
  const net = withEmptyWeights(() => new Net());
  const { message } = mismatchOf(() => net.head.forward(ones([2])));
  expect(message).toMatch(/head\.weight is on meta.*loadModel/);
});
