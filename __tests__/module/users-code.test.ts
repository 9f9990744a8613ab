/** Containers and hooks that misbehave during a move. */
import { getEventListeners } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import {
  beforeDeviceTransfer,
  cloneModule,
  device,
  DisposedError,
  memoryStats,
  ModuleList,
  ones,
  tensor,
  tensorContainer,
  toDevice,
  type Tensor,
} from 'module-device';
import { describeEachGpu } from '../support/devices';
import { bare, Leaf, Tracked, tracked } from '../support/modules';
import { useWarnings } from '../support/warnings';

const CPU = device('cpu');
const warnings = useWarnings();

function refuse(): never {
  throw new Error('read-only');
}

class Guarded extends Tracked {
  leaf = new Leaf();

  constructor(private readonly action: (module: Guarded) => unknown) {
    super();
  }

  @beforeDeviceTransfer guard() {
    return this.action(this);
  }
}

describeEachGpu('a container that refuses a write', (gpu) => {
  class ReadOnlyMap extends Map<number, Tensor> {
    override set(key: number, value: Tensor): this {
      return this.has(key) ? refuse() : super.set(key, value);
    }
  }
  let writes = 0;
  beforeEach(() => void (writes = 0));
  const secondWriteFails: ProxyHandler<Tensor[]> = {
    defineProperty: (...args) => (++writes === 2 ? refuse() : Reflect.defineProperty(...args)),
  };

  test.each<[string, (tensors: Tensor[]) => { values(): Iterable<Tensor> }]>([
    ['a Proxy that throws', (tensors) => new Proxy(tensors, { defineProperty: refuse })],
    [
      'a Proxy that returns false',
      (tensors) => new Proxy(tensors, { defineProperty: () => false }),
    ],
    ['a Proxy that pretends', (tensors) => new Proxy(tensors, { defineProperty: () => true })],
    ['a Proxy that fails half-way', (tensors) => new Proxy(tensors, secondWriteFails)],
    ['a subclass of Map', (tensors) => new ReadOnlyMap(tensors.entries())],
    ['a frozen array', (tensors) => Object.freeze(tensors)],
  ])('is replaced by a copy, and left as it was: %s', (_name, wrap) => {
    const original = wrap([tensor([1]), tensor([2])]);
    const outer = { inner: Object.freeze({ original }) };
    const model = tracked({ leaf: new Leaf(), outer, child: bare({ original }) }).to(gpu);
    const placesIn = (held: typeof original) =>
      Array.from(held.values(), (each) => `${each.item()} on ${each.device}`);

    expect(model.outer).toBe(outer);
    expect(model.child.original).toBe(outer.inner.original);
    expect(placesIn(model.child.original)).toEqual([`1 on ${gpu}`, `2 on ${gpu}`]);
    expect([placesIn(original), model.heard]).toEqual([['1 on cpu', '2 on cpu'], [String(gpu)]]);
  });

  test('cancels the whole move if the field that holds it is frozen too', () => {
    const before = memoryStats(gpu).allocated;
    const [key, frozen] = [tensor([1]), Object.freeze([tensor([2])])];
    const last = Object.freeze(bare({ frozen }));
    const model = tracked({ leaf: new Leaf(), key, list: [key], frozen, last });
    expect(() => model.to(gpu)).toThrow(/'last\.frozen'.*frozen/);
    expect([model.key === key, model.list[0] === key, model.frozen === frozen]).toEqual([
      true,
      true,
      true,
    ]);
    expect([model.devices, model.calls, memoryStats(gpu).allocated]).toEqual([[CPU], [], before]);
  });

  test('is the exception: a Set keeps its order, and a willing Proxy its identity', () => {
    const recent = new Set([ones([1]), 'text', ones([2], { device: gpu }), ones([3])]);
    const watched = new Proxy({ key: ones([1]) }, {});
    const model = bare({ recent, watched }).to(gpu);
    expect([model.recent === recent, model.watched === watched]).toEqual([true, true]);
    expect(Array.from(recent, (each) => (typeof each === 'string' ? each : each.numel))).toEqual([
      1,
      'text',
      2,
      3,
    ]);
    expect(watched.key.device).toBe(gpu);
  });
});

describeEachGpu('a hook', (gpu) => {
  test('does not run once an earlier one has disposed its module, or removed it', () => {
    const model = new ModuleList([new Leaf(), new Leaf()]);
    const late = jest.fn();
    model.at(0).registerTransferHook(() => removed.dispose());
    const removed = model.at(0).registerTransferHook(late);
    model.at(1).registerTransferHook(() => model.dispose());
    for (const module of [model.at(1), model]) module.registerTransferHook(late);
    model.to(gpu);
    expect(late).not.toHaveBeenCalled();
  });

  test('that disposes the model before the move cancels it, and the later before-hooks', () => {
    const late = jest.fn();
    const model: ModuleList = new ModuleList([
      new Guarded(() => model.dispose()),
      new Guarded(late),
    ]);
    expect(() => model.to(gpu)).toThrow(DisposedError);
    expect(late).not.toHaveBeenCalled();
  });

  test('that is asynchronous is awaited before the copies, and cancels by rejecting', async () => {
    const edited = new Guarded(async (module) => {
      await setImmediate();
      module.leaf = new Leaf(1, 5);
    });
    await edited.toAsync(gpu);
    expect([edited.devices, edited.leaf.weight.item()]).toEqual([[gpu], 5]);

    const vetoing = new Guarded(() => Promise.reject(new Error('not now')));
    await expect(vetoing.toAsync(gpu)).rejects.toThrow('not now');
    expect([vetoing.devices, warnings()]).toEqual([[CPU], []]);
  });

  test('that never settles can be aborted', async () => {
    const controller = new AbortController();
    const model = new Guarded(() => new Promise(() => controller.abort(new Error('enough'))));
    await expect(model.toAsync(gpu, { signal: controller.signal })).rejects.toThrow('enough');
    expect(model.to('float16').devices).toEqual([CPU]);
  });

  test('that is asynchronous gives warnings under to, and the move goes ahead', async () => {
    const model = new Guarded(() => Promise.reject(new Error('not now'))).to(gpu);
    await setImmediate();
    expect([model.devices, ...warnings()]).toEqual([
      [gpu],
      expect.stringMatching(/ASYNC_HOOK.*toAsync/),
      expect.stringMatching(/CALLBACK_FAILED.*not now/),
    ]);
  });
});

describeEachGpu('one signal', (gpu) => {
  test('has one listener for twenty moves, aborts them all, and none afterwards', async () => {
    const controller = new AbortController();
    const { signal } = controller;
    const start = () =>
      Array.from({ length: 20 }, (_, index) =>
        (index % 2 ? new Leaf() : ones([4])).toAsync(gpu, { signal }),
      );

    const moves = start();
    await setImmediate();
    expect(getEventListeners(signal, 'abort').length).toBeLessThanOrEqual(1);
    await Promise.all(moves);
    expect(getEventListeners(signal, 'abort')).toEqual([]);

    const aborted = Promise.allSettled(start());
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    controller.abort();
    expect(new Set((await aborted).map(({ status }) => status))).toEqual(new Set(['rejected']));
  });
});

test('a transfer hook that rejects gives a warning, and the move stands', async () => {
  const model = new Leaf();
  model.registerTransferHook(() => Promise.reject(new Error('too late')));
  await model.toAsync('meta');
  await setImmediate();
  expect(model.weight.device.type).toBe('meta');
  expect(warnings()).toEqual([expect.stringMatching(/CALLBACK_FAILED.*hook of Leaf.*too late/)]);
});

test('the copy of a Map whose class refuses writes is filled all the same', () => {
  @tensorContainer
  class ReadOnly extends Map<string, Tensor> {
    override set(key: string, value: Tensor): this {
      return this.has(key) ? refuse() : super.set(key, value);
    }
  }
  const cache = new ReadOnly([['x', ones([1])]]);
  const copies = [
    toDevice(cache, 'meta'),
    bare({ cache }).to('meta').cache,
    cloneModule(bare({ cache }), { device: 'meta' }).cache,
  ];
  const types = [cache, ...copies].map((each) => each.get('x')?.device.type);
  expect(types).toEqual(['cpu', 'meta', 'meta', 'meta']);
});
