import {
  arange,
  cuda,
  device,
  DeviceMismatchError,
  DeviceUnavailableError,
  Linear,
  memoryStats,
  Module,
  ModuleList,
  ones,
  OutOfMemoryError,
  Parameter,
  Sequential,
  tensor,
  tidy,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachGpu } from '../support/devices';
import { Leaf, names, parameter, thrownBy, Tracked, tracked } from '../support/modules';

const CPU = device('cpu');

describeEachGpu('moving a module', (gpu) => {
  test('keeps each parameter, its values and its gradient', () => {
    const model = new Leaf(2, 3);
    const { weight } = model;
    weight.mul(2).sum().backward();
    expect(model.to(gpu)).toBe(model);
    expect(model.weight).toBe(weight);
    expect([weight.device, weight.grad?.device]).toEqual([gpu, gpu]);
    expect([weight.toArray(), weight.grad?.toArray()]).toEqual([
      [3, 3],
      [2, 2],
    ]);
    expect(model.to('float16').weight.grad?.dtype).toBe('float16');
  });

  test('keeps a shared buffer the same object, still shared, through moves and casts', () => {
    const shared = tensor([1.5]);
    const model = new ModuleList([new Module(), new Module()]);
    for (const layer of model) layer.registerBuffer('table', shared);
    model.to(gpu).to('bfloat16');
    for (const layer of model) expect(layer.buffers()[0]).toBe(shared);
    expect([shared.device, shared.dtype, shared.item()]).toEqual([gpu, 'bfloat16', 1.5]);
  });

  test('keeps views views, and copies their storage once', () => {
    const fused = arange(0, 1024).reshape([2, 512]);
    const model = tracked({
      whole: new Parameter(fused.transpose(0, 1)),
      row: new Parameter(fused.slice(0, 1, 2)),
    });
    const before = memoryStats(gpu).allocated;
    model.to({ device: gpu, dtype: 'float16' });
    expect(memoryStats(gpu).allocated - before).toBe(2048);
    model.row.copyFrom(tensor(-1));
    expect(model.whole.slice(0, 3, 4).toArray()).toEqual([[3, -1]]);
  });

  test('releases the old storage at once, unless a tensor outside still uses it', () => {
    const before = memoryStats(gpu).allocated;
    const model = tracked({ a: new Leaf(128), b: new Leaf(128) }).to(gpu);
    const outside = model.a.weight.detach();
    model.cpu();
    expect([outside.device, memoryStats(gpu).allocated - before]).toEqual([gpu, 512]);
    outside.dispose();
    expect(memoryStats(gpu).allocated).toBe(before);
  });

  test("moves an input in a field and a cache in another, and leaves the caller's tensor", () => {
    const [input, key, value] = [tensor([1]), tensor([2]), tensor([3])];
    const model = tracked({
      input,
      cache: [key, value],
      nested: new Map([['frozen', Object.freeze({ key })]]),
    });
    tidy(() => void model.to(gpu));

    const held = [model.input, ...model.cache, model.nested.get('frozen')?.key];
    expect(held.map((each) => [each?.device, each?.item()])).toEqual([
      [gpu, 1],
      [gpu, 2],
      [gpu, 3],
      [gpu, 2],
    ]);
    expect([input.device, key.device, input.item()]).toEqual([CPU, CPU, 1]);
    expect(model.buffers()).toHaveLength(1);
  });

  test('replaces a cache that cannot be written to, without running its getters', () => {
    const getter = jest.fn();
    const cache = Object.defineProperties({} as { key: Tensor }, {
      key: { value: tensor([2]), enumerable: true },
      lazy: { get: getter, enumerable: true },
    });
    const model = tracked({ leaf: new Leaf(), cache }).to(gpu);
    expect([model.cache.key.device, cache.key.device, getter.mock.calls]).toEqual([gpu, CPU, []]);
  });

  test('refuses, before any change, a tensor in a field that cannot be written to', () => {
    const model = tracked({ leaf: new Leaf() });
    Object.defineProperty(model, 'input', { value: tensor([1]) });
    expect(() => model.to(gpu)).toThrow(/'input'.*frozen/);
    expect(model.device).toBe(CPU);
  });

  test('does not count a cache as a device, yet fetches one that is elsewhere', () => {
    const model = tracked({ leaf: new Leaf(), cache: [] as Tensor[] }).to(gpu);
    const released = ones([1]);
    released.dispose();
    model.cache.push(ones([1]), released);
    expect(model.devices).toEqual([gpu]);
    expect(model.to(gpu).cache[0].device).toBe(gpu);
    expect(model.calls).toHaveLength(1);
  });

  test('casts floating-point tensors only, and leaves a keepDtype table as float32', () => {
    const model = new Leaf().to(gpu);
    model.registerBuffer('angles', tensor([0.1234567], { device: gpu }), { keepDtype: true });
    model.registerBuffer('ids', tensor([7], { dtype: 'int64', device: gpu }));
    model.to('bfloat16');
    expect([...model.stateDict().values()].map(({ dtype }) => dtype)).toEqual([
      'bfloat16',
      'float32',
      'int64',
    ]);
    expect(model.buffers()[0].item()).toBe(Math.fround(0.1234567));
    expect(() => model.to('int32')).toThrow(/cannot be cast to int32/);
  });

  test.each([new Leaf(), new Tracked(), new Module()])(
    'refuses index 256 with the count',
    (model) => {
      const count = gpu.type === 'cuda' ? `${cuda.deviceCount()} CUDA` : '1 WebGPU';
      expect(() => model.to(`${gpu.type}:256`)).toThrow(DeviceUnavailableError);
      expect(() => model.to(`${gpu.type}:256`)).toThrow(`${count} device`);
    },
  );

  test('names the path of a meta tensor that cannot move', () => {
    const model = tracked({ real: new Leaf(), block: new Sequential(new Leaf().to('meta')) });
    expect(() => model.to(gpu)).toThrow(/block\.0\.weight from meta/);
    expect(model.real.weight.device).toBe(CPU);
    expect(new Tracked().to('meta').to(gpu).device).toBe(gpu);
  });

  test('tells how to mend an input on the wrong device', () => {
    const model = tracked({ encoder: tracked({ fc1: new Linear(2, 2) }) }).to(gpu);
    const error = thrownBy(() => model.encoder.fc1.forward(ones([1, 2])));
    expect(error).toBeInstanceOf(DeviceMismatchError);
    expect(error).toMatchObject({ code: 'ERR_DEVICE_MISMATCH', path: 'encoder.fc1.weight' });
    expect(String(error)).toMatch(
      new RegExp(`at least two devices, ${gpu} and cpu!.*Linear.*\\.to\\('${gpu}'\\)`),
    );
  });
});

describeEachGpu(
  'a module on two GPUs',
  () => {
    test('ends on one device when its children move one by one, whatever _dummy says', () => {
      const model = tracked({
        a: tracked({ leaf: new Leaf() }),
        b: new Leaf(),
        none: new Tracked(),
      });
      model.a.to('cuda:1');
      expect(names(model.devices)).toEqual(['cuda:1', 'cpu']);
      model.b.to('cuda:1');
      expect(names(model.devices)).toEqual(['cuda:1']);
      expect(model.to('cuda:1').calls).toHaveLength(2);
      expect(model.none.heard).toEqual(['cuda:1']);
    });

    test('is cast where it is, and on its way between them', () => {
      const model = tracked({ a: new Leaf(1, 2).cuda(0), b: new Leaf(1, 3).cuda(1) }).to('float16');
      expect(names(model.devices)).toEqual(['cuda:0', 'cuda:1']);
      model.to({ device: 'cuda:1', dtype: 'bfloat16' });
      expect(model.parameters().map((each) => [each.dtype, each.item()])).toEqual([
        ['bfloat16', 2],
        ['bfloat16', 3],
      ]);
    });
  },
  2,
);

describe('a GPU that is nearly full', () => {
  const MIB_OF_FLOATS = 2 ** 18;
  const build = () => Array.from({ length: 6 }, (_, index) => new Leaf(MIB_OF_FLOATS, index));

  test('running out at the fourth of six tensors changes nothing, and a smaller move works', () => {
    using _simulation = simulateCuda({ memory: '3.5MiB' });
    const model = tracked({ layers: new ModuleList(build()) });
    const error = thrownBy(() => model.cuda());

    expect(error).toBeInstanceOf(OutOfMemoryError);
    expect(error).toMatchObject({ device: device(0), requested: 2 ** 20, total: 3.5 * 2 ** 20 });
    expect([model.devices, model.calls]).toEqual([[CPU], []]);
    expect([cuda.memoryAllocated(), cuda.memoryReserved()]).toEqual([0, 0]);

    model.to({ device: 'cuda', dtype: 'float16' });
    expect(model.parameters().map((each) => each.max().item())).toEqual([0, 1, 2, 3, 4, 5]);
  });

  test('takes a model that fills it exactly', () => {
    const sizes = [128, 300_032, 128, 2_700_032, 1280];
    using _simulation = simulateCuda({ memory: sizes.reduce((sum, size) => sum + size * 4, 0) });
    const model = new ModuleList(sizes.map((size) => new Leaf(size))).cuda();
    expect(cuda.memGetInfo().free).toBe(0);
    model.dispose();
  });

  test('reclaims unreachable tensors before it gives up', () => {
    using _simulation = simulateCuda({ memory: '6MiB' });
    (() => new ModuleList(build()).cuda().length)();
    expect(names(tracked({ layers: new ModuleList(build()) }).cuda().devices)).toEqual(['cuda:0']);
  });
});

test('a thousand small tensors move in at most 16 copies and waits, either way', () => {
  using simulation = simulateCuda();
  const model = tracked(
    Object.fromEntries(Array.from({ length: 1000 }, (_, n) => [n, parameter(1024, n)])),
  );
  for (const target of ['cuda', 'cpu']) {
    const before = simulation.stats();
    model.to(target);
    const after = simulation.stats();
    expect(after.uploads + after.downloads - before.uploads - before.downloads).toBeLessThanOrEqual(
      16,
    );
    expect(after.synchronizations - before.synchronizations).toBeLessThanOrEqual(16);
  }
  expect(model.parameters().every((each, n) => each.mean().item() === n)).toBe(true);
  expect(simulation.stats().launches).toBe(0);
});
