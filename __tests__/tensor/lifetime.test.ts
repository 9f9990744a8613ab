import {
  DisposedError,
  empty,
  emptyCache,
  keep,
  memoryStats,
  ones,
  Parameter,
  tidy,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { Leaf, tracked } from '../support/modules';

function isLive(tensor: Tensor): boolean {
  return !tensor.isDisposed;
}

describeEachDevice('a handle', (device) => {
  test('can be disposed twice, and refuses every other use', () => {
    const tensor = ones([2], { device });
    tensor.dispose();
    tensor.dispose();
    const uses = [() => tensor.shape, () => tensor.cpu(), () => tensor.add(1), () => keep(tensor)];
    for (const use of uses) expect(use).toThrow(DisposedError);
  });

  test('shares storage with its views, which outlive it', () => {
    const base = ones([2, 2], { device });
    const handles = [base.detach(), base.to(device), new Parameter(base), base.reshape([4])];
    base.copyFrom(empty([2, 2]).copyFrom(ones([1]).mul(7)));
    base.dispose();
    for (const handle of handles) expect(handle.sum().item()).toBe(28);
  });

  test('cannot have its shape changed through the property', () => {
    const tensor = ones([2, 3], { device });
    (tensor.shape as number[]).pop();
    expect(tensor.shape).toEqual([2, 3]);
  });
});

describeEachGpu('storage', (device) => {
  test('is freed with its last handle', () => {
    const before = memoryStats(device).allocated;
    const base = ones([128], { device });
    {
      using _view = base.slice(0, 0, 1);
      base.dispose();
      expect(memoryStats(device).allocated).toBe(before + 512);
    }
    expect(memoryStats(device).allocated).toBe(before);
  });

  test('is not held by a disposed tensor once its views are unreachable', () => {
    const before = memoryStats(device).allocated;
    const base = ones([256], { device });
    const dropView = () => void base.detach();
    dropView();
    base.dispose();
    emptyCache(device);
    expect(memoryStats(device).allocated).toBe(before);
    expect(() => base.toArray()).toThrow(`float32[256] tensor on ${device}`);
  });

  test('of unreachable tensors is reclaimed by emptyCache', () => {
    const before = memoryStats(device).allocated;
    (() => ones([128], { device }).numel)();
    expect(memoryStats(device).allocated).toBe(before + 512);
    emptyCache(device);
    expect(memoryStats(device).allocated).toBe(before);
  });
});

describe('tidy', () => {
  test('releases all but what is returned, kept or held by a field', () => {
    const model = tracked<{ cache?: Tensor; list?: Tensor[]; leaf?: Leaf }>({});
    const made: Record<string, Tensor> = {};
    const make = (name: string) => (made[name] = ones([1]));
    tidy(() => {
      make('dropped');
      keep(make('kept'));
      model.cache = make('replaced');
      model.cache = make('field');
      model.list = [make('in a container')];
      made.parameter = (model.leaf = new Leaf()).weight;
      return { deep: [new Map([['key', make('returned')]])] };
    });
    const live = Object.keys(made).filter((name) => isLive(made[name]));
    expect(live).toEqual(['kept', 'field', 'parameter', 'returned']);
  });

  test('passes its result to the enclosing tidy, and leaves older tensors alone', () => {
    const older = ones([1]);
    let inner = older;
    tidy(() => {
      tidy(() => older);
      inner = tidy(() => ones([1]));
      expect(isLive(inner)).toBe(true);
    });
    expect([isLive(older), isLive(inner)]).toEqual([true, false]);
  });

  test('releases when its function throws', () => {
    const made: Tensor[] = [];
    const failing = () => {
      made.push(ones([1]));
      throw new Error('failed');
    };
    expect(() => tidy(failing)).toThrow('failed');
    expect(isLive(made[0])).toBe(false);
  });

  test('copes with a result that refers to itself', () => {
    const cycle: unknown[] = [];
    tidy(() => cycle.push(cycle, ones([1])) && cycle);
    expect(isLive(cycle[1] as Tensor)).toBe(true);
  });

  test('refuses a promise, and points to using', () => {
    expect(() => tidy(() => Promise.resolve())).toThrow(/synchronous.*`using`/);
  });
});

test('a tensor that outlives its simulation counts as disposed', () => {
  const simulation = simulateCuda();
  const model = new Leaf().cuda();
  simulation.dispose();
  using _next = simulateCuda();
  expect(() => model.weight.toArray()).toThrow(/simulation has ended/);
  expect(() => model.cuda()).toThrow(DisposedError);
  model.dispose();
});
