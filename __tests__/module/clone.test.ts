import { inspect } from 'node:util';
import {
  arange,
  buffer,
  cloneModule,
  cuda,
  device,
  devicesOf,
  dispatchModel,
  Linear,
  memoryStats,
  Module,
  module_device,
  ModuleList,
  ones,
  OutOfMemoryError,
  Parameter,
  prepareMove,
  Sequential,
  tensor,
  tidy,
  toEmpty,
  untracked,
  withEmptyWeights,
  type Device,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { useFolder } from '../support/files';
import { bare, Leaf, names, Tracked, tracked } from '../support/modules';
import { useWarnings } from '../support/warnings';

const CPU = device('cpu');
const warnings = useWarnings();
const inFolder = useFolder();

class Child extends Leaf {
  @untracked parent: Module | undefined;
}

@module_device({ onDeviceTransfer: (net: Net, where) => net.heard.push(String(where)) })
class Net extends Module {
  declare readonly device: Device;
  heard: string[] = [];
  whole = new Parameter(arange(0, 4));
  half = new Parameter(this.whole.detach().slice(0, 2, 4), { requiresGrad: false });
  tied = this.whole;
  @buffer({ persistent: false, keepDtype: true }) table = tensor([7]);
  child = Object.assign(new Child(), { parent: this });
  again = this.child;
  cache = { past: [tensor([9])], sizes: [1, 2], layer: this.child };
  @untracked teacher = new Leaf();
}

describeEachDevice('cloneModule', (target) => {
  test('keeps ties, views, roles and training, and shares no storage', () => {
    const model = new Net().to(target).eval();
    model.whole.sum().backward();
    const clone = tidy(() => cloneModule(model));

    expect([clone instanceof Net, clone.device, clone.child.training]).toEqual([
      true,
      target,
      false,
    ]);
    expect([...clone.stateDict().keys()]).toEqual([...model.stateDict().keys()]);
    expect(Object.keys(clone)).toEqual(Object.keys(model));
    expect([clone.whole.requiresGrad, clone.half.requiresGrad]).toEqual([true, false]);
    expect(clone.whole.grad).toBeUndefined();
    expect(clone.tied).toBe(clone.whole);
    expect(clone.again).toBe(clone.child);
    expect(clone.cache.layer).toBe(clone.child);
    expect(clone.child.parent).toBe(clone);
    expect(clone.teacher).toBe(model.teacher);

    for (const each of [clone.half, clone.table, clone.cache.past[0]]) each.copyFrom(tensor(-1));
    clone.cache.sizes.push(3);
    expect(clone.whole.toArray()).toEqual([0, 1, -1, -1]);
    expect(model.whole.toArray()).toEqual([0, 1, 2, 3]);
    expect([model.table.item(), model.cache.past[0].item()]).toEqual([7, 9]);
    expect(model.cache.sizes).toEqual([1, 2]);

    model.dispose();
    expect(clone.to('float16').table.dtype).toBe('float32');
    expect(warnings()).toEqual([]);
  });

  test('gives a Sequential that runs, with its forward hooks but not its transfer hooks', () => {
    const model = new Sequential(new Linear(2, 2), new Linear(2, 1)).to(target);
    const transferHook = jest.fn();
    model.registerTransferHook(transferHook);
    model.registerForwardHook((_module, _args, result) => result.add(100));
    const clone = cloneModule(model);
    const x = ones([1, 2], { device: target });
    expect([clone.length, clone.forward(x).item()]).toEqual([2, model.forward(x).item()]);
    clone.to('meta');
    expect([devicesOf(model), transferHook.mock.calls]).toEqual([[target], []]);
  });
});

describeEachGpu('cloneModule', (gpu) => {
  test('copies straight to a device, as a move of the clone', () => {
    const model = new Net();
    const before = memoryStats(gpu).allocated;
    const clone = cloneModule(model, { device: gpu });
    expect([clone.device, clone.cache.past[0].device, clone.heard]).toEqual([
      gpu,
      gpu,
      [String(gpu)],
    ]);
    expect([model.device, model.heard]).toEqual([CPU, []]);
    clone.cache.past[0].dispose();
    clone.dispose();
    expect(memoryStats(gpu).allocated).toBe(before);
  });

  test('gathers a dispatched model, and leaves that dispatched', async () => {
    const model = new Sequential(new Linear(2, 2), new Linear(2, 2), new Linear(2, 1));
    const x = ones([1, 2]);
    const expected = model.forward(x).item();
    await dispatchModel(model, { 0: gpu, 1: 'cpu', 2: 'disk' }, { offloadDir: inFolder() });
    expect(names(devicesOf(cloneModule(model)))).toEqual([String(gpu)]);
    const clone = cloneModule(model, { device: 'cpu' });
    expect([clone.forward(x).item(), clone.forward(x).requiresGrad]).toEqual([expected, true]);
    expect(model.forward(x).item()).toBeCloseTo(expected);
    model.dispose();
  });
});

test('a clone that does not fit holds on to nothing', () => {
  using _simulation = simulateCuda({ memory: '3MiB' });
  const model = new ModuleList([new Leaf(2 ** 18), new Leaf(2 ** 18)]).cuda();
  expect(() => cloneModule(model)).toThrow(OutOfMemoryError);
  model.dispose();
  expect(cuda.memoryAllocated()).toBe(0);
});

test('cloneModule says what it cannot copy', () => {
  class Odd extends Tracked {
    wrapped = new Proxy(new Leaf(), {});
    forward = (x: Tensor) => x.mul(this.wrapped.weight);
  }
  cloneModule(new Odd());
  expect(warnings()).toEqual([
    expect.stringMatching(/PARTIAL_COPY: Tracked has #private/),
    expect.stringMatching(/Odd\.wrapped is a Proxy/),
    expect.stringMatching(/Odd\.forward is an arrow function/),
  ]);
  const session = { device: CPU, [prepareMove]: jest.fn() };
  expect(() => cloneModule(bare({ session }))).toThrow(/'session' is a Movable/);
  expect(() => cloneModule(new Leaf(), { dtype: 'float16' } as never)).toThrow(/unknown option/);
});

describeEachDevice('an empty model', (target) => {
  const build = () => {
    const model = tracked({ a: new Linear(2, 2), b: new Linear(2, 2) });
    model.b.weight = model.a.weight;
    model.registerBuffer('table', tensor([5]));
    return model;
  };

  test('gets memory from toEmpty, as a move that keeps ties and real buffers', () => {
    const model = withEmptyWeights(build);
    const { weight } = model.a;
    expect(toEmpty(model, target)).toBe(model);
    expect([model.devices, model.heard]).toEqual([[target], [String(target)]]);
    weight.copyFrom(tensor(3));
    expect([model.b.weight.sum().item(), model.stateDict().get('table')?.item()]).toEqual([12, 5]);
    expect(() => toEmpty(model, 'float16')).toThrow(/not a device/);
  });

  test('adopts storage, device and dtype with assign, as a move', () => {
    const donor = build().to({ device: target, dtype: 'float16' });
    const model = withEmptyWeights(build);
    const { weight } = model.a;
    expect(() => model.loadStateDict(donor.stateDict())).toThrow(/assign: true/);
    model.loadStateDict(donor.stateDict(), { assign: true });

    expect([model.devices, model.heard]).toEqual([[target], [String(target)]]);
    expect(model.b.weight).toBe(weight);
    donor.a.weight.copyFrom(tensor(2));
    donor.dispose();
    expect([weight.dtype, weight.requiresGrad, weight.sum().item()]).toEqual(['float16', true, 8]);
    expect(warnings()).toEqual([]);
  });
});

describeEachGpu('assign', (gpu) => {
  const dict = (record: Record<string, Tensor>) => new Map(Object.entries(record));
  const assign = true;

  test("swaps two of the model's own tensors, and brings gradients along", () => {
    const model = bare({ a: new Leaf(1, 1), b: new Leaf(1, 2).to(gpu) });
    model.a.weight.sum().backward();
    model.loadStateDict(dict({ 'a.weight': model.b.weight, 'b.weight': model.a.weight }), {
      assign,
    });
    expect(model.parameters().map((each) => each.item())).toEqual([2, 1]);
    expect([model.a.weight.grad?.device, model.b.weight.device]).toEqual([gpu, CPU]);
  });

  test('changes nothing when it refuses, and warns of two values for a tie', () => {
    const model = bare({ a: new Leaf(1), b: new Leaf(1) });
    const load = (second: Tensor) =>
      model.loadStateDict(dict({ 'a.weight': tensor([5]).to(gpu), 'b.weight': second }), {
        assign,
      });
    expect(() => load(tensor([1, 2]))).toThrow(/b\.weight has the shape/);
    expect(() => load(tensor([1], { dtype: 'int32' }))).toThrow(/is int32.*requires a gradient/);
    expect(devicesOf(model)).toEqual([CPU]);

    model.b.weight = model.a.weight;
    load(tensor([6]));
    expect([model.a.weight.item(), warnings()]).toEqual([
      6,
      [expect.stringMatching(/TIE_CONFLICT/)],
    ]);
  });
});

describeEachGpu('console.log of a module', (gpu) => {
  test('shows its tree and devices', () => {
    const layers = new ModuleList([new Leaf(), new Leaf(), new Leaf(), new Leaf(2)]);
    const model = tracked({ layers, last: layers.at(3), past: ones([1]) });
    layers.at(3).to(gpu);
    expect(inspect(model)).toBe(`Tracked on cpu, ${gpu} {
  layers: ModuleList on cpu, ${gpu} {
    0-2: 3 x Leaf on cpu {
      weight: parameter float32[4]
    }
    3: Leaf on ${gpu} {
      weight: parameter float32[2]
    }
  }
  last: Leaf on ${gpu}, as above
  past: cache float32[1] on cpu
}`);
    expect(inspect({ deep: { model } })).toBe(`{ deep: { model: Tracked on cpu, ${gpu} } }`);
  });

  test('works on a cycle, a disposed module and a prototype', () => {
    const model = new Leaf();
    model.dispose();
    expect(inspect(Object.assign(model, { self: model }))).toMatch(/disposed[^]*self: Leaf/);
    expect(inspect(Leaf.prototype)).toMatch(/\{/);
  });
});

describe('a clone', () => {
  test("keeps a parameter's subclass and fields, and a Map's", () => {
    class Scaled extends Parameter {
      scale = 2;
    }
    class Registry extends Map<unknown, unknown> {
      label = 'rates';
    }
    const weight = new Scaled(ones([1]));
    const clone = cloneModule(bare({ weight, rates: new Registry([[weight, 0.1]]) }));
    expect([clone.weight instanceof Scaled, clone.weight.scale]).toEqual([true, 2]);
    expect([clone.rates instanceof Registry, clone.rates.label]).toEqual([true, 'rates']);
    expect([clone.rates.get(clone.weight), clone.rates.has(weight)]).toEqual([0.1, false]);
  });

  test('has its own typed arrays', () => {
    const counts = Buffer.from([1, 2]);
    const clone = cloneModule(bare({ counts, config: { counts } }));
    counts.fill(0);
    expect([...clone.counts]).toEqual([1, 2]);
    expect(clone.config.counts).toBe(clone.counts);
  });

  test('gives a warning for a method that is bound to the original', () => {
    const layer = new Linear(1, 1);
    layer.forward = layer.forward.bind(layer);
    cloneModule(layer);
    expect(warnings()).toEqual([expect.stringMatching(/Linear.forward is a bound method/)]);
  });
});
