import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import {
  BatchNorm1d,
  cuda,
  CudaError,
  deviceOf,
  DeviceMismatchError,
  dispatchModel,
  inferDeviceMap,
  keep,
  Linear,
  memoryStats,
  Module,
  ModuleBusyError,
  ModuleList,
  noSplit,
  randn,
  Sequential,
  tensor,
  tidy,
  zeros,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { expectClose, flatten } from '../support/close';
import { describeEachGpu, useSimulation } from '../support/devices';
import { useFolder } from '../support/files';
import { parameter, thrownBy } from '../support/modules';
import {
  Block,
  Custom,
  input,
  LanguageModel,
  LAYER,
  layer,
  run,
  stack,
  storedOn,
  WIDTH,
} from './models';

const folder = useFolder();

describe.each(['cpu', 'disk'])('weights offloaded to %s', (place) => {
  /** Dispatches a resident layer followed by `module`, offloaded. */
  function behindLayer(module: Module) {
    const model = new Sequential(layer(), module);
    return dispatchModel(model, { 0: 'cuda:0', 1: place }, { offloadDir: folder() });
  }

  describeEachGpu('when streamed', (gpu) => {
    it('compute on the GPU, rest where they were put, and leave nothing behind', async () => {
      const model = new LanguageModel();
      const ids = tensor([[3, 1, 4]], { dtype: 'int32' });
      const expected = run(model, ids);
      const before = memoryStats(gpu).allocated;
      await dispatchModel(model, { '': place, 'blocks.1': gpu }, { offloadDir: folder() });

      expect(model.devices).toEqual([gpu]);
      expectClose(
        tidy(() => run(model, ids.to(model.device))),
        expected,
      );
      expectClose(run(model, ids), expected);
      expect(storedOn(model)).toEqual([place, place, place, String(gpu), String(gpu)]);
      expect(memoryStats(gpu).allocated - before).toBe(2 * LAYER);
    });
  });

  describe('on the simulator', () => {
    const simulation = useSimulation();

    it('are uploaded once for each run, published, and never copied back', async () => {
      const model = await dispatchModel(
        stack(4),
        { '': place, 0: 'cuda:0' },
        { offloadDir: folder() },
      );
      const x = input().cuda();
      const published: unknown[] = [];
      const listen = (transfer: unknown) => published.push(transfer);
      const before = simulation().stats();
      subscribe('module-device:transfer', listen);
      model.forward(x);
      model.forward(x);
      unsubscribe('module-device:transfer', listen);

      const after = simulation().stats();
      expect(after.bytesUploaded - before.bytesUploaded).toBe(2 * 3 * LAYER);
      expect(after.downloads).toBe(before.downloads);
      expect(published).toEqual(Array(6).fill(expect.objectContaining({ bytes: LAYER })));
    });

    it('are released, with what was fetched ahead, when forward throws', async () => {
      const failing = new Custom(() => {
        throw new Error('no');
      });
      const model = new Sequential(layer(), failing, layer());
      await dispatchModel(model, { '': place, 0: 'cuda:0' }, { offloadDir: folder() });
      expect(() => run(model, input())).toThrow('no');
      expect([cuda.memoryAllocated(), ...storedOn(model)]).toEqual([LAYER, 'cuda:0', place, place]);
    });

    it('survive the failure of each copy in turn', async () => {
      const model = stack(3);
      const x = input();
      const expected = run(model, x);
      await dispatchModel(model, { '': place, 0: 'cuda:0' }, { offloadDir: folder() });
      for (let after = 0; after < 4; after++) {
        const failure = simulation().fail('copy', { after });
        expect(() => run(model, x)).toThrow(CudaError);
        failure.dispose();
        expect(cuda.memoryAllocated()).toBe(LAYER);
      }
      expectClose(run(model, x), expected);
    });

    it('are still where they rested when the GPU is lost in the middle of a call', async () => {
      const module = new Custom((self, x) => {
        simulation().loseContext();
        return self.inner.forward(x);
      });
      const values = flatten(module.inner.weight);
      const model = await behindLayer(module);
      expect(thrownBy(() => run(model, input()))).toMatchObject({ deviceLost: true });
      expect(flatten(module.cpu().inner.weight)).toEqual(values);
    });

    it("give an error that names the weight and @noSplit when a parent reads a child's", async () => {
      const reader = new Custom((self, x) => x.matmul(self.inner.weight.transpose(0, 1)));
      const model = new Sequential(layer(), reader);
      await dispatchModel(model, { 0: 'cuda:0', '1.inner': place }, { offloadDir: folder() });
      const message = /1\.inner\.weight .*offloaded.*@noSplit/;
      expect(thrownBy(() => model.forward(input()))).toBeInstanceOf(DeviceMismatchError);
      expect(() => model.forward(input())).toThrow(message);
      expect(() => input().cuda().matmul(reader.inner.weight.detach())).toThrow(message);

      await dispatchModel(model, { 0: 'cuda:0', 1: place });
      expect(model.forward(input()).shape).toEqual([1, WIDTH]);
    });

    it('are fetched by the nearest forward when their own module has none', async () => {
      class Holder extends Module {
        scale = parameter(WIDTH, 3);
      }
      class Scaling extends Module {
        holders = new ModuleList([new Holder()]);
        forward(x: Tensor) {
          return x.mul(this.holders.at(0).scale);
        }
      }
      const model = new Sequential(layer(), new Scaling());
      const x = input();
      const expected = run(model, x);
      await dispatchModel(model, { 0: 'cuda:0', '1.holders': place }, { offloadDir: folder() });
      expectClose(run(model, x), expected);
    });

    it('are fetched by a module inside a unit, when that is called by itself', async () => {
      const block = new Block();
      const x = input();
      const expected = run(block.second, x);
      await behindLayer(block);
      const before = cuda.memoryAllocated();
      expectClose(run(block.second, x), expected);
      expect(cuda.memoryAllocated()).toBe(before);
    });

    it('are fetched once by a forward that calls itself', async () => {
      let depth = 0;
      const module = new Custom((self, x) => self.inner.forward(++depth % 3 ? self.forward(x) : x));
      const x = input();
      const expected = run(module, x);
      await behindLayer(module);
      expectClose(run(module, x), expected);
      expect(cuda.maxMemoryAllocated()).toBeLessThan(3 * LAYER);
    });

    it('are not held on the GPU by views that outlive the call, which keep their values', async () => {
      const views: Tensor[] = [];
      const module = new Custom(({ inner: { weight } }) => {
        views.push(weight.transpose(0, 1), keep(weight.slice(0, 2, 3)));
        return weight.slice(0, 1, 2);
      });
      const values = flatten(module.inner.weight);
      const row = (index: number) => values.slice(index * WIDTH, (index + 1) * WIDTH);
      await behindLayer(module);
      const x = input().cuda();

      const result = module.forward(x);
      expect(cuda.memoryAllocated()).toBe(LAYER + 3 * 512);
      expect(flatten(result.mul(1))).toEqual(row(1));
      expect(flatten(views[1].mul(1))).toEqual(row(2));
      expect(flatten(views[0].cpu().transpose(0, 1))).toEqual(values);
    });

    it('can be returned by their forward', async () => {
      const module = new Custom((self) => self.inner.weight);
      const values = flatten(module.inner.weight);
      await behindLayer(module);
      const result = module.forward(input());
      expect([String(result.device), flatten(result)]).toEqual(['cuda:0', values]);
    });

    it('keep what forward writes to them', async () => {
      const [offloaded, plain] = [new BatchNorm1d(WIDTH), new BatchNorm1d(WIDTH)];
      await behindLayer(offloaded);
      for (const batch of [randn([4, WIDTH]), randn([4, WIDTH])]) {
        run(offloaded, batch);
        run(plain, batch);
      }
      expectClose(offloaded.running_mean, plain.running_mean);
      expect(deviceOf(offloaded).type).toBe('cuda');
    });

    it('cannot be moved by their own forward, but can be disposed by it', async () => {
      const module = new Custom((self, x) => self.cpu().inner.forward(x));
      const model = await behindLayer(module);
      expect(() => run(model, input())).toThrow(ModuleBusyError);
      module.body = (self, x) => {
        self.dispose();
        return x;
      };
      run(model, input());
      expect(cuda.memoryAllocated()).toBe(LAYER);
    });

    it.each(['root', 'descendant'])(
      'stay offloaded, with their values, when the %s is cast',
      async (which) => {
        const block = new Block();
        const x = input().to('float16');
        const model = await behindLayer(block);
        const twin = new Block();
        twin.loadStateDict(block.stateDict());

        (which === 'root' ? model : block).to('float16');
        twin.to('float16');
        expect(storedOn(model)).toEqual(['cuda:0', place, place]);
        expectClose(run(block, x), run(twin, x), { atol: 5e-3 });
        expect(flatten(block.first.weight.to('float64'))).toHaveLength(WIDTH * WIDTH);
        await model.toAsync('cpu');
        expect(flatten(block.first.weight)).toEqual(flatten(twin.first.weight));
      },
    );
  });
});

describe('fetching ahead', () => {
  @noSplit
  class Probe extends Custom {}

  /** Layers that note how many streamed layers are on the GPU while they run. */
  function probes(count: number, seen: number[]): Custom[] {
    const note = (self: Custom, x: Tensor) => {
      seen.push(Math.floor(cuda.memoryAllocated() / LAYER));
      x.dispose();
      return self.inner.forward(zeros([1, WIDTH], { device: 'cuda' }));
    };
    return Array.from({ length: count }, () => new Probe(note));
  }
  const allStreamed = { '': 'cuda:0', 0: 'cpu', 1: 'cpu', 2: 'cpu' };

  it('brings the next layer while the current one computes', async () => {
    using _gpu = simulateCuda();
    const seen: number[] = [];
    run(await dispatchModel(new Sequential(...probes(3, seen)), allStreamed), input());
    expect(seen).toEqual([2, 2, 1]);
  });

  it('is left out where the budget, planned or given, has no room for it', async () => {
    using _gpu = simulateCuda();
    const seen: number[] = [];
    const model = new Sequential(...probes(3, seen));
    const maxMemory = { 0: LAYER };
    run(await dispatchModel(model, inferDeviceMap(model, { maxMemory })), input());
    run(await dispatchModel(model, allStreamed, { maxMemory }), input());
    expect(seen).toEqual([1, 1, 1, 1, 1, 1]);
  });

  it('keeps to the planned budget under a copy of the map, but not under another map', async () => {
    using _gpu = simulateCuda();
    const seen: number[] = [];
    const model = new Sequential(...probes(3, seen));
    const planned = inferDeviceMap(model, { maxMemory: { 0: LAYER } });
    run(await dispatchModel(model, { ...planned }), input());
    expect(seen.splice(0)).toEqual([1, 1, 1]);
    run(await dispatchModel(model, { ...planned, '0.inner.weight': 'cpu' }), input());
    expect(Math.max(...seen)).toBe(2);
  });

  it('gives way to activations', async () => {
    using _gpu = simulateCuda({ memory: 3 * LAYER });
    const hungry = new Custom((self, x) => {
      zeros([WIDTH, WIDTH], { device: 'cuda' }).dispose();
      return self.inner.forward(x);
    });
    const model = new Sequential(hungry, layer(), layer());
    const x = input();
    const expected = run(model, x);
    expectClose(run(await dispatchModel(model, allStreamed), x), expected);
  });

  it('learns the order of the calls', async () => {
    class Backwards extends Module {
      layers = new ModuleList([layer(), layer(), layer()]);
      forward(x: Tensor) {
        return [...this.layers].reduceRight((y, next) => next.forward(y), x);
      }
    }
    using gpu = simulateCuda();
    const model = await dispatchModel(new Backwards(), { '': 'cuda:0', layers: 'cpu' });
    const x = input().cuda();
    model.forward(x);
    const before = gpu.stats().bytesUploaded;
    model.forward(x);
    expect(gpu.stats().bytesUploaded - before).toBe(3 * LAYER);
  });

  it('does not miss a write to a weight that is already on its way', async () => {
    using _gpu = simulateCuda();
    const next = layer();
    const writer = new Custom((_self, x) => {
      next.weight.copyFrom(zeros([]));
      return x;
    });
    const model = await dispatchModel(new Sequential(writer, next), { 0: 'cuda:0', 1: 'cpu' });
    expect(run(model, input())).toEqual(Array(WIDTH).fill(0));
  });
});

it('streams layers of mixed sizes through a GPU with little to spare, run after run', async () => {
  const widths = [64, 256, 64, 512, 128, 512, 64, 256, 64];
  const model = new Sequential(
    ...widths.slice(1).map((width, index) => new Linear(widths[index], width)),
  );
  const x = randn([1, 64]);
  const expected = run(model, x);
  const budget = 400 * 1024;
  using _gpu = simulateCuda({ memory: budget + 48 * 1024 });

  await dispatchModel(model, inferDeviceMap(model, { maxMemory: { 0: budget } }));
  const results = [1, 2, 3].map(() => model.forward(x.cuda()));
  for (const result of results) expectClose(result, expected);
});

it('does not let activations strand the room that is reserved for streaming', async () => {
  const model = new Sequential(layer(), new Linear(WIDTH, 64 * WIDTH, { bias: false }));
  using _gpu = simulateCuda({ memory: 68 * LAYER });
  await dispatchModel(model, inferDeviceMap(model, { maxMemory: { 0: 64 * LAYER } }));
  expect(model.forward(input()).shape).toEqual([1, 64 * WIDTH]);
});
