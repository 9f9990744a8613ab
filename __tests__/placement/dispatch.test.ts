import {
  cuda,
  device,
  DeviceCompatibilityError,
  DeviceMismatchError,
  deviceOf,
  DeviceUnavailableError,
  dispatchModel,
  Module,
  module_device,
  ModuleBusyError,
  ones,
  OutOfMemoryError,
  ReLU,
  Sequential,
  tensor,
  withEmptyWeights,
  type Device,
  type DeviceMap,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { expectClose } from '../support/close';
import { describeEachGpu, useSimulation } from '../support/devices';
import { names, parameter, thrownBy, tracked } from '../support/modules';
import {
  Custom,
  input,
  LanguageModel,
  LAYER,
  layer,
  Residual,
  run,
  stack,
  storedOn,
  WIDTH,
} from './models';

const ids = () => tensor([[3, 1, 4]], { dtype: 'int32' });

describeEachGpu(
  'a model split over two GPUs',
  () => {
    it.each<[string, DeviceMap]>([
      ['by module', { embedding: 0, 'blocks.0': 'cuda:0', 'blocks.1': device(1), head: 'cuda' }],
      ['with a list as a whole', { embedding: 'cuda:0', blocks: 'cuda:1', head: 'cuda:0' }],
      ['with a default', { '': 'cuda:0', 'blocks.0': 'cuda:1' }],
      ['by tensor, with one name of a tie', { 'embedding.weight': 'cuda:0', blocks: 'cuda:1' }],
    ])('computes what it did, when mapped %s', async (_name, deviceMap) => {
      const model = new LanguageModel();
      const expected = run(model, ids());
      expect(await dispatchModel(model, deviceMap)).toBe(model);
      expectClose(run(model, ids()), expected);
      expect(names(model.devices)).toEqual(['cuda:0', 'cuda:1']);
      expect(model.head.weight).toBe(model.embedding.weight);
    });

    it("returns its result to its input's device, and records no gradient", async () => {
      const model = await dispatchModel(stack(2), { 0: 'cuda:0', 1: 'cuda:1' });
      for (const from of ['cpu', 'cuda:0', 'cuda:1']) {
        const result = model.forward(input().to(from));
        expect([String(result.device), result.requiresGrad]).toEqual([from, false]);
      }
    });

    it('suggests @noSplit when a forward combines tensors from both', async () => {
      const model = await dispatchModel(new Residual(), { first: 'cuda:0', second: 'cuda:1' });
      const error = thrownBy(() => model.forward(input()));
      expect(error).toBeInstanceOf(DeviceMismatchError);
      expect(String(error)).toContain('@noSplit');
      expect(String(thrownBy(() => input().add(input().cuda())))).not.toContain('@noSplit');
    });
  },
  2,
);

describe('a dispatched model', () => {
  useSimulation({ devices: 2 });

  it('brings its inputs to the parameters of a parent that has no entry', async () => {
    class Shifted extends Module {
      shift = parameter(WIDTH);
      inner = layer();
      forward(x: Tensor) {
        return this.inner.forward(x.add(this.shift));
      }
    }
    const model = new Sequential(layer(), new Shifted());
    const x = input();
    const expected = run(model, x);
    await dispatchModel(model, { 0: 'cuda:0', '1.shift': 'cuda:1', '1.inner': 'cuda:0' });
    expectClose(run(model, x), expected);
  });

  it('takes unmapped buffers, caches and _dummy to where their module is', async () => {
    const block = tracked({ inner: layer(), cache: [ones([2])] });
    block.registerBuffer('mask', ones([2]));
    const model = tracked({ first: layer(), block, empty: tracked({}) });
    await dispatchModel(model, { first: 'cuda:0', 'block.inner': 'cuda:1' });
    expect(names([...block.devices, block.cache[0].device, model.empty.device])).toEqual([
      'cuda:1',
      'cuda:1',
      'cuda:1',
    ]);
  });

  it('lets a shared module with no weights run on either device', async () => {
    const relu = new ReLU();
    const model = new Sequential(layer(), relu, layer(), relu);
    const x = input();
    const expected = run(model, x);
    await dispatchModel(model, { 0: 'cuda:0', 1: 'cuda:0', 2: 'cuda:1', 3: 'cuda:1' });
    expectClose(run(model, x), expected);
  });

  it("moves nested arguments, and passes what forward does to them back to the caller's", async () => {
    interface Cache {
      past: Tensor[];
      steps: Map<string, unknown>;
      stale?: Tensor;
    }
    class Caching extends Module {
      inner = layer();
      forward(x: Tensor, cache: Cache) {
        const y = this.inner
          .forward(x)
          .add(cache.past[0])
          .add(cache.steps.get('first') as Tensor);
        cache.past.push(y);
        cache.steps.set('count', 1);
        delete cache.stale;
        return { y };
      }
    }
    const model = await dispatchModel(new Caching(), { '': 'cuda:1' });
    const x = input();
    const cache = { past: [x], steps: new Map<string, unknown>([['first', x]]), stale: x };
    expect(model.forward(x, cache).y.device).toBe(device('cpu'));
    expect(names(cache.past.map((past) => past.device))).toEqual(['cpu', 'cuda:1']);
    expect(cache.past[0]).toBe(x);
    expect([...cache.steps.keys(), 'stale' in cache]).toEqual(['first', 'count', false]);
  });

  it('runs the hooks once, with where it computes, and not for streaming', async () => {
    const model = tracked({
      resident: tracked({ inner: layer() }),
      offloaded: tracked({ inner: layer() }),
    });
    await dispatchModel(model, { resident: 'cuda:1', offloaded: 'cpu' });
    model.offloaded.inner.forward(input());
    expect([model.heard, model.offloaded.heard]).toEqual([['cuda:1'], ['cuda:1']]);
    model.cpu();
    expect(model.offloaded.heard).toEqual(['cuda:1', 'cpu']);
  });

  it.each(['cpu', 'cuda:0'])('is gathered by to(%s), which ends the dispatch', async (target) => {
    const model = stack(3);
    const x = input();
    const expected = run(model, x);
    await dispatchModel(model, { 0: 'cuda:0', 1: 'cuda:1', 2: 'cpu' });
    model.to(target);
    expect(storedOn(model)).toEqual([target, target, target]);
    expect(model.modules().filter((module) => Object.hasOwn(module, 'forward'))).toEqual([]);
    expect(model.forward(x.to(target)).requiresGrad).toBe(true);
    expectClose(run(model, x.to(target)), expected);
  });

  it('ends its dispatch when an ancestor moves, also to where it already is', async () => {
    const model = await dispatchModel(stack(1), { '': 'cuda:0' });
    await tracked({ model }).toAsync('cuda:0');
    expect(() => model.forward(input())).toThrow(DeviceMismatchError);
  });

  it('goes on working when a part of it is moved', async () => {
    const model = new LanguageModel();
    const expected = run(model, ids());
    await dispatchModel(model, { embedding: 'cuda:0', blocks: 'cpu', head: 'cuda:0' });
    model.blocks.at(0).to('cpu');
    model.embedding.to('cuda:1');
    expect(names(model.devices)).toEqual(['cuda:1', 'cpu', 'cuda:0']);
    expectClose(run(model, ids()), expected);
  });

  it('can be dispatched again, and gets back a forward of its own afterwards', async () => {
    const model = stack(2);
    const own = jest.fn((x: Tensor) => Sequential.prototype.forward.call(model, x));
    model.forward = own;
    const x = input();
    const expected = run(model, x);

    await dispatchModel(model, { 0: 'cuda:0', 1: 'cpu' });
    await dispatchModel(model, { 0: 'cpu', 1: 'cuda:1' });
    expectClose(run(model, x), expected);
    expect([own.mock.calls.length, cuda.memoryAllocated(0)]).toEqual([2, 0]);
    expect(Reflect.get(model.cpu(), 'forward')).toBe(own);
  });

  it('is busy while its dispatch is pending, and is not dispatched while a move is', async () => {
    const model = stack(1);
    const pending = dispatchModel(model, { '': 'cuda:0' });
    expect(() => model.cpu()).toThrow(ModuleBusyError);
    await pending;
    const moving = model.toAsync('cpu');
    await expect(dispatchModel(model, { '': 'cuda:0' })).rejects.toThrow(ModuleBusyError);
    await moving;
  });
});

describe('a dispatch that is refused leaves the model unchanged', () => {
  it.each<[string, unknown, object, RegExp | (new (...args: never[]) => Error)]>([
    [
      'a gap',
      { embedding: 0, 'blocks.0': 0 },
      {},
      /no device to blocks\.1\.first\.weight, .* \(8 KiB in all\)/,
    ],
    [
      'an unknown path',
      { '': 0, 'blocks.2': 0 },
      {},
      /names 'blocks\.2'.*'blocks\.0', 'blocks\.1'/,
    ],
    ['an unknown device', { '': 'gpu' }, {}, /sends '' to 'gpu'/],
    ['meta', { '': 'meta' }, {}, /Use 'cuda:N', 'cpu' or 'disk'/],
    ['a missing GPU', { '': 0, blocks: 'cuda:5' }, {}, DeviceUnavailableError],
    ['a missing GPU for no weights', { '': 0, _dummy: 'cuda:5' }, {}, DeviceUnavailableError],
    ['a Map', new Map([['', 0]]), {}, /Object\.fromEntries/],
    [
      'a divided tie',
      { '': 0, head: 'cpu' },
      {},
      /embedding\.weight and head\.weight are tied.*cuda:0 and cpu/,
    ],
    [
      'disk with no folder',
      { '': 0, blocks: 'disk' },
      {},
      /blocks\.0\.first\.weight .* offloadDir/,
    ],
    ['a misspelt option', { '': 0 }, { offload_dir: '.' }, /Write 'offloadDir'/],
    [
      'more than a budget',
      { '': 0, blocks: 'cpu' },
      { maxMemory: { 0: 2 * LAYER } },
      /keeps 4 KiB.*streams 8 KiB.*allows 8 KiB/,
    ],
    ['more than the GPU holds', { '': 0 }, {}, OutOfMemoryError],
    [
      'more than the GPU can stream',
      { '': 0, 'blocks.1': 'cpu' },
      {},
      /keeps 12 KiB.*streams 8 KiB.*it has 16 KiB/,
    ],
  ])('for %s', async (_name, deviceMap, options, error) => {
    using _gpu = simulateCuda({ memory: 4 * LAYER });
    const model = new LanguageModel();
    await expect(dispatchModel(model, deviceMap as DeviceMap, options)).rejects.toThrow(error);
    expect([names(model.devices), cuda.memoryAllocated()]).toEqual([['cpu'], 0]);
    expect(model.forward(ids()).requiresGrad).toBe(true);
  });

  it('for a compatibility check, which also hears of offloaded weights', async () => {
    using _gpu = simulateCuda();
    @module_device({ compatibilityCheck: (_module, target) => target.type === 'cpu' })
    class CpuOnly extends Custom {
      declare readonly device: Device;
    }
    const model = new Sequential(layer(), new CpuOnly());
    await expect(dispatchModel(model, { 0: 'cuda:0', 1: 'cpu' })).rejects.toThrow(
      DeviceCompatibilityError,
    );
    expect(storedOn(model)).toEqual(['cpu', 'cpu']);
  });

  it.each(['cpu', 'disk'])('for an empty weight mapped to %s', async (place) => {
    const model = withEmptyWeights(() => stack(1));
    await expect(dispatchModel(model, { '': place })).rejects.toThrow(
      /0\.weight from meta.*loadModel/,
    );
  });

  it('for a frozen module', async () => {
    const model = new Sequential(layer());
    Object.freeze(model.at(0));
    await expect(dispatchModel(model, { '': 'cpu' })).rejects.toThrow(
      /'0' \(Linear\) cannot be wrapped/,
    );
  });
});

describe('a dispatched model', () => {
  useSimulation({ devices: 2 });

  class Trio extends Module {
    a = layer();
    b = layer();
    c = layer();

    async forward(x: Tensor) {
      const hidden = await Promise.resolve(this.a.forward(x));
      return this.c.forward(this.b.forward(hidden));
    }
  }

  it('streams to the first GPU as the map is written', async () => {
    const model = await dispatchModel(new Trio(), { b: 'cuda:0', a: 'cuda:1', c: 'cpu' });
    expect(deviceOf(model.c)).toBe(device('cuda:0'));
  });

  it("goes by the model's order where JavaScript has reordered the map", async () => {
    const model = await dispatchModel(stack(3), { '0.weight': 'cuda:1', 1: 'cuda:0', 2: 'cpu' });
    expect(deviceOf(model.at(2))).toBe(device('cuda:1'));
  });

  it("returns a promised result to its input's device", async () => {
    const model = await dispatchModel(new Trio(), { '': 'cuda:0', c: 'cpu' });
    expect((await model.forward(input())).device).toBe(device('cpu'));
  });
});
