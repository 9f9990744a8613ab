import {
  cuda,
  DeviceUnavailableError,
  dispatchModel,
  inferDeviceMap,
  Linear,
  Module,
  ModuleList,
  randn,
  ReLU,
  Sequential,
  withEmptyWeights,
  zeros,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { expectClose } from '../support/close';
import { useSimulation } from '../support/devices';
import { Leaf, parameter, tracked } from '../support/modules';
import { Block, input, LanguageModel, LAYER, layer, run, stack, storedOn, WIDTH } from './models';

const STRATEGIES = ['balanced', 'sequential'] as const;

function placesOf(deviceMap: Record<string, string>): string[] {
  return Object.values(deviceMap);
}

describe('inferDeviceMap', () => {
  useSimulation({ devices: 3 });

  it('gives one entry to a model that fits the first GPU, when told to fill in order', () => {
    expect(inferDeviceMap(stack(4), { strategy: 'sequential' })).toEqual({ '': 'cuda:0' });
  });

  it('evens the GPUs out unless told, and leaves none idle', () => {
    const spread = (count: number) =>
      placesOf(inferDeviceMap(stack(count))).map((gpu) => gpu.at(-1));
    expect(spread(6).join('')).toBe('001122');
    expect(spread(4).join('')).toBe('0012');
  });

  it('balances within unequal budgets, and leaves out a GPU that has none', () => {
    const maxMemory = { 0: LAYER, 'cuda:2': '1MiB' };
    expect(placesOf(inferDeviceMap(stack(4), { maxMemory }))).toEqual([
      'cuda:0',
      'cuda:2',
      'cuda:2',
      'cuda:2',
    ]);
  });

  it.each(STRATEGIES)('passes over a GPU that is too small for one layer, %s', (strategy) => {
    const model = new Sequential(new Linear(WIDTH, 4 * WIDTH, { bias: false }), layer(), layer());
    const maxMemory = { 'cuda:0': 2 * LAYER, 'cuda:1': 4 * LAYER };
    expect(inferDeviceMap(model, { maxMemory, strategy })).toEqual({
      0: 'cuda:1',
      1: 'cuda:0',
      2: 'cuda:0',
    });
  });

  it('streams to a later GPU when the first is too small for what is offloaded', async () => {
    const model = new Sequential(layer(), new Block(), new Block(), new Block());
    const x = input();
    const expected = run(model, x);
    const deviceMap = inferDeviceMap(model, { maxMemory: { 0: LAYER, 1: 2 * LAYER } });
    expect(deviceMap).toEqual({ '': 'cuda:1', 0: 'cuda:0', 1: 'cpu', 2: 'cpu', 3: 'cpu' });

    await dispatchModel(model, deviceMap);
    expectClose(run(model, x), expected);
    expect(cuda.maxMemoryAllocated(0)).toBeLessThan(2 * LAYER);
  });

  it('reserves room for two streamed layers, or for one where that is all there is', () => {
    const resident = (layers: number) =>
      placesOf(inferDeviceMap(stack(8), { maxMemory: { 0: layers * LAYER } })).filter(
        (place) => place !== 'cpu',
      );
    expect(resident(6)).toHaveLength(4);
    expect(resident(2)).toHaveLength(1);
  });

  it('names the GPU even when it has room only to stream', () => {
    expect(inferDeviceMap(stack(2), { maxMemory: { 0: LAYER } })).toEqual({
      '': 'cuda:0',
      0: 'cpu',
      1: 'cpu',
    });
  });

  it('fills the CPU before the disk', () => {
    const deviceMap = inferDeviceMap(stack(4), { maxMemory: { 0: 2 * LAYER, cpu: 2 * LAYER } });
    expect(placesOf(deviceMap)).toEqual(['cuda:0', 'cpu', 'cpu', 'disk']);
  });

  it('plans for the CPU when no GPU has a budget', () => {
    expect(inferDeviceMap(stack(4), { maxMemory: { cpu: '1MiB' } })).toEqual({ '': 'cpu' });
    const deviceMap = inferDeviceMap(stack(4), { maxMemory: { 0: 0, cpu: 2 * LAYER } });
    expect(placesOf(deviceMap)).toEqual(['cpu', 'disk', 'disk', 'disk']);
  });

  it('keeps ties and @noSplit modules together, and counts a tie once', () => {
    const deviceMap = inferDeviceMap(new LanguageModel(), {
      maxMemory: { 0: 3 * LAYER, 1: 2 * LAYER },
    });
    expect(deviceMap).toEqual({
      embedding: 'cuda:0',
      'blocks.0': 'cuda:0',
      'blocks.1': 'cuda:1',
      head: 'cuda:0',
    });
  });

  it('names the parameters of a parent that it splits, and keeps them with its first child', () => {
    const model = tracked({ scale: parameter(WIDTH * WIDTH), first: layer(), second: layer() });
    expect(inferDeviceMap(model)).toEqual({ scale: 'cuda:0', first: 'cuda:0', second: 'cuda:1' });
  });

  it("counts a parent's streamed parameters on top of its child's", () => {
    class Scaled extends Module {
      scale = parameter(WIDTH * WIDTH);
      layers = stack(3);
      forward(x: Tensor) {
        return this.layers.forward(x);
      }
    }
    expect(() => inferDeviceMap(new Scaled(), { maxMemory: { 0: LAYER } })).toThrow(/needs 8 KiB/);
  });

  it("plans an empty model, in the dtype it is given, with the allocator's rounding", () => {
    const model = withEmptyWeights(() => stack(4));
    const maxMemory = { 0: 2 * LAYER };
    expect(inferDeviceMap(model, { maxMemory, dtype: 'float16' })).toEqual({ '': 'cuda:0' });

    const tiny = new ModuleList([new Leaf(1), new Leaf(1), new Leaf(1)]);
    expect(placesOf(inferDeviceMap(tiny, { maxMemory: { 0: 1024 } }))).toEqual([
      'cuda:0',
      'cpu',
      'cpu',
    ]);
  });

  it('gives a model with no weights to the first GPU', () => {
    expect(inferDeviceMap(new ReLU())).toEqual({ '': 'cuda:0' });
  });

  it('refuses a budget too small for the largest unsplittable module, with the figures', () => {
    expect(() => inferDeviceMap(new LanguageModel(), { maxMemory: { 0: 5000 } })).toThrow(
      /'blocks\.0' \(Block\) cannot be split and needs 8 KiB \(8192 bytes\).*cuda:0.*5000 bytes/,
    );
    expect(() =>
      inferDeviceMap(stack(4), { maxMemory: { 0: LAYER, cpu: 0, disk: LAYER } }),
    ).toThrow(/16 KiB .* on disk, whose budget is 4 KiB/);
  });

  it.each([
    [{ maxMemory: { gpu: 1 } }, /'gpu', which is no device/],
    [{ maxMemory: { cpu: 'lots' } }, /maxMemory\['cpu'\]: 'lots' is not a size/],
    [{ maxMemory: { cuda: 1, 0: 1 } }, /cuda:0 twice/],
    [{ maxMemory: '1GiB' }, /must be a plain object/],
    [{ max_memory: {} }, /Write 'maxMemory'/],
    [{ strategy: 'auto' }, /not a strategy/],
    [{ dtype: 'int32' }, /cannot be cast to int32/],
    [{ maxMemory: { 'cuda:7': 1 } }, DeviceUnavailableError],
  ])('refuses %j', (options, error) => {
    expect(() => inferDeviceMap(stack(1), options as never)).toThrow(error);
  });
});

describe('a plan loads', () => {
  it.each(STRATEGIES)(
    'with four layers on two GPUs that hold exactly two each, %s',
    async (strategy) => {
      const model = new Sequential(
        ...[1, 2, 3, 4].map(() => new Linear(1024, 768, { bias: false })),
      );
      const memory = 2 * 1024 * 768 * 4;
      using _gpus = simulateCuda({ devices: 2, memory });
      await dispatchModel(
        model,
        inferDeviceMap(model, { maxMemory: { 0: memory, 1: memory }, strategy }),
      );
      expect(storedOn(model)).toEqual(['cuda:0', 'cuda:0', 'cuda:1', 'cuda:1']);
    },
  );

  it('and leaves room for activations only when it chose the budget', async () => {
    using _gpu = simulateCuda({ memory: 20 * LAYER });
    const model = stack(20);
    expect(inferDeviceMap(model, { maxMemory: { 0: 20 * LAYER } })).toEqual({ '': 'cuda:0' });

    const x = input();
    const expected = run(model, x);
    await dispatchModel(model, inferDeviceMap(model));
    expect(cuda.memoryAllocated()).toBe(16 * LAYER);
    expectClose(run(model, x), expected);
  });

  it('when the budget is more than the GPU has free', async () => {
    using _gpu = simulateCuda({ memory: 8 * LAYER });
    using _other = zeros([4, WIDTH, WIDTH], { device: 'cuda' });
    const model = stack(8);
    await dispatchModel(model, inferDeviceMap(model, { maxMemory: { 0: '1GiB' } }));
    expect(cuda.memoryAllocated()).toBe(6 * LAYER);
  });

  it('when the model already fills a GPU, and nothing is freed before the commit', async () => {
    using _gpus = simulateCuda({ devices: 2, memory: 4 * LAYER });
    const model = stack(6);
    await dispatchModel(model, { '': 'cuda:1', 4: 'cuda:0', 5: 'cuda:0' });
    await dispatchModel(model, inferDeviceMap(model, { maxMemory: { 0: '1GiB', 1: '1GiB' } }));
    expect(storedOn(model)).not.toContain('cpu');
  });

  it('with the gradients and caches that come along', async () => {
    using _gpu = simulateCuda({ memory: 7 * LAYER });
    const model = tracked({ layers: stack(4), cache: [randn([WIDTH, WIDTH])] });
    model.layers.forward(input()).sum().backward();
    await dispatchModel(model, inferDeviceMap(model, { maxMemory: { 0: 7 * LAYER } }));
    expect(cuda.memoryAllocated()).toBe(5 * LAYER);
  });
});
