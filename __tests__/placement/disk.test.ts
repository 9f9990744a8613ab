import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import {
  CheckpointError,
  cuda,
  devicesOf,
  dispatchModel,
  loadModel,
  Module,
  Parameter,
  randn,
  saveModel,
  Sequential,
  withEmptyWeights,
  zeros,
} from 'module-device';
import { expectNoLeaks, simulateCuda } from 'module-device/testing';
import { expectClose, flatten } from '../support/close';
import { useSimulation } from '../support/devices';
import { useFolder } from '../support/files';
import { names } from '../support/modules';
import { outputOf, runNode } from '../support/programs';
import { KILLED } from '../support/system';
import { Custom, input, LAYER, layer, run, stack, storedOn } from './models';

const folder = useFolder();
const simulation = useSimulation();
const files = () => readdirSync(folder());
const MAP = { 0: 'cuda:0', 1: 'cpu', 2: 'disk' };

describe('an offloadDir', () => {
  it('serves two models, each with its own weights', async () => {
    const models = [stack(3), stack(3)];
    const x = input();
    const expected = models.map((model) => run(model, x));
    await Promise.all(models.map((model) => dispatchModel(model, MAP, { offloadDir: folder() })));
    models.forEach((model, index) => expectClose(run(model, x), expected[index]));

    models[0].dispose();
    expect(files()).toHaveLength(1);
    expectClose(run(models[1], x), expected[1]);
  });

  it('is made if need be, and streams to the CPU when the map has no GPU', async () => {
    const model = stack(2);
    const x = input();
    const expected = run(model, x);
    await dispatchModel(model, { '': 'disk' }, { offloadDir: folder('new', 'folder') });
    expect(run(model, x)).toEqual(expected);
    expect([names(devicesOf(model)), storedOn(model)]).toEqual([['cpu'], ['disk', 'disk']]);
    expect(simulation().stats().uploads).toBe(0);
  });

  it('keeps its file for as long as any tensor rests in it', async () => {
    const model = stack(3);
    const values = flatten(model.parameters()[2]);
    await dispatchModel(model, MAP, { offloadDir: folder() });
    await dispatchModel(model, { ...MAP, 1: 'cuda:0' });
    const saved = model.stateDict().get('2.weight');
    model.cpu();
    expect([files().length, flatten(saved ?? [])]).toEqual([1, values]);
    saved?.dispose();
    expect(files()).toEqual([]);
  });

  it('is cleared of a disposed model once the views that were dropped are collected', async () => {
    const careless = new Custom((self, x) => x.matmul(self.inner.weight.transpose(0, 1)));
    const model = new Sequential(layer(), careless);
    await dispatchModel(model, { '': 'disk' }, { offloadDir: folder() });
    model.forward(input());
    model.dispose();
    for (let round = 0; round < 20 && files().length > 0; round++) await expectNoLeaks(() => 0);
    expect(files()).toEqual([]);
    expect(() => model.forward(input())).toThrow('disposed');
  });

  it('is cleared by emptyCache at once, without waiting for a finalizer', async () => {
    const model = stack(2);
    await dispatchModel(model, { '': 'disk' }, { offloadDir: folder() });
    (() => void model.stateDict())();
    model.dispose();
    cuda.emptyCache();
    expect(files()).toEqual([]);
  });

  it('gives up its values with the others when the model moves to meta', async () => {
    const model = await dispatchModel(stack(3), MAP, { offloadDir: folder() });
    expect([storedOn(model.to('meta')), files()]).toEqual([['meta', 'meta', 'meta'], []]);
  });

  it.each(['allocate', 'copy'] as const)(
    'is left empty, as are the GPUs, when any %s fails',
    async (call) => {
      using gpus = simulateCuda({ devices: 2, cacheMemory: false });
      const model = stack(4);
      const x = input();
      const expected = run(model, x);
      const attempt = async (after: number) => {
        using _failure = gpus.fail(call, { after });
        return await dispatchModel(model, { ...MAP, 3: 'cuda:1' }, { offloadDir: folder() }).catch(
          () => undefined,
        );
      };

      let failures = 0;
      for (; !(await attempt(failures)); failures++) {
        expect([files(), cuda.memoryReserved(0), cuda.memoryReserved(1)]).toEqual([[], 0, 0]);
        expect(run(model, x)).toEqual(expected);
      }
      expect(failures).toBe(2);
      expectClose(run(model, x), expected);
    },
  );

  it('is cleared at exit, and of what a killed process left', () => {
    const program = (end: string) => `
      const { Linear, dispatchModel } = require('module-device');
      dispatchModel(new Linear(2, 2), { '': 'disk' }, { offloadDir: process.argv[1] })
        .then((model) => { globalThis.model = model; ${end} });`;
    writeFileSync(folder('notes.txt'), '');
    const killing = program(`process.kill(process.pid, 'SIGKILL')`);
    expect(runNode(['-e', killing, folder()])).toMatchObject(KILLED);
    expect(files()).toHaveLength(2);
    outputOf(['-e', program('process.exit(0)'), folder()]);
    expect(files()).toEqual(['notes.txt']);
  });

  it('that is a file is refused', async () => {
    const offloadDir = folder('file');
    writeFileSync(offloadDir, '');
    await expect(dispatchModel(stack(3), MAP, { offloadDir })).rejects.toThrow(
      /cannot be used as offloadDir/,
    );
  });

  it('does not lose a write that comes while the dispatch is pending', async () => {
    const model = stack(3);
    const pending = dispatchModel(model, MAP, { offloadDir: folder() });
    while (files().length === 0) await new Promise(setImmediate);
    model.parameters()[2].copyFrom(zeros([]));
    await pending;
    expect(Math.max(...run(model, input()).map(Math.abs))).toBe(0);
  });

  it('keeps views of one storage as views', async () => {
    const flat = randn([12]);
    const model = Object.assign(new Module(), {
      all: new Parameter(flat.slice(0, 2, 12)),
      part: new Parameter(flat.slice(0, 4, 8)),
    });
    await dispatchModel(model, { '': 'disk' }, { offloadDir: folder() });
    expect(flatten(model.part)).toEqual(flatten(flat).slice(4, 8));
    model.cpu().all.copyFrom(zeros([]));
    expect(flatten(model.part)).toEqual([0, 0, 0, 0]);
  });
});

describe('a checkpoint', () => {
  async function saved(name = 'model.safetensors') {
    const original = stack(3);
    const file = folder(name);
    await saveModel(original, file);
    const x = input();
    return { file, x, expected: run(original, x), model: withEmptyWeights(() => stack(3)) };
  }

  it('is streamed from, with no offloadDir', async () => {
    const { file, x, expected, model } = await saved();
    await loadModel(model, file, { deviceMap: 'auto', maxMemory: { 0: 2 * LAYER, cpu: LAYER } });
    expect([storedOn(model), files()]).toEqual([['cuda:0', 'cpu', 'disk'], ['model.safetensors']]);
    expectClose(run(model, x), expected);
  });

  it('is planned for, and streamed, in the dtype that it is loaded as', async () => {
    const { file, x, expected, model } = await saved();
    await loadModel(model, file, {
      deviceMap: 'auto',
      maxMemory: { 0: LAYER, cpu: 0 },
      dtype: 'float16',
    });
    expect(storedOn(model)).toEqual(['cuda:0', 'disk', 'disk']);
    expectClose(run(model, x.to('float16')), expected, { atol: 5e-3 });
  });

  it('that has changed since is an error, not wrong weights', async () => {
    const { file, x, model } = await saved();
    await loadModel(model, file, { deviceMap: MAP });
    writeFileSync(file, readFileSync(file).fill(0, 1000));
    expect(() => run(model, x)).toThrow(CheckpointError);
    expect(() => model.cpu()).toThrow(/has changed/);
    expect([cuda.memoryAllocated(), storedOn(model)]).toEqual([LAYER, Object.values(MAP)]);
  });

  it('can be loaded into a dispatched model, which stays so, and saved from one', async () => {
    const [first, second] = [await saved('first'), await saved('second')];
    const { model } = first;
    await loadModel(model, first.file, { deviceMap: MAP });
    await loadModel(model, second.file);
    expect(storedOn(model)).toEqual(Object.values(MAP));
    expectClose(run(model, second.x), second.expected);

    await saveModel(model, first.file);
    expect(readFileSync(first.file)).toEqual(readFileSync(second.file));
  });

  it('need not hold a computed buffer of a module that is mapped to disk', async () => {
    const build = () => {
      const inner = layer();
      inner.registerBuffer('table', randn([4]), { persistent: false });
      return new Sequential(layer(), inner);
    };
    const file = folder('model.safetensors');
    await saveModel(build(), file);
    const model = withEmptyWeights(build);
    await loadModel(model, file, { deviceMap: { 0: 'cuda:0', 1: 'disk' } });
    expect([storedOn(model), names(devicesOf(model))]).toEqual([
      ['cuda:0', 'disk', 'cpu'],
      ['cuda:0'],
    ]);
  });

  it('in memory cannot be written over weights that rest on disk', async () => {
    const model = await dispatchModel(stack(3), MAP, { offloadDir: folder() });
    expect(() => model.loadStateDict(stack(3).stateDict())).toThrow(
      /2\.weight is offloaded to disk/,
    );
  });
});

it('a load with a map over weights that fill the GPU says why it has no room', async () => {
  using _small = simulateCuda({ memory: 3 * LAYER });
  const model = stack(2).cuda();
  await saveModel(model, folder());
  await expect(loadModel(model, folder(), { deviceMap: { '': 0 } })).rejects.toThrow(
    /old weights and the new.*withEmptyWeights.*inPlace: true/,
  );
});
