import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import {
  AdamW,
  CheckpointError,
  cuda,
  loadSafetensors,
  OutOfMemoryError,
  saveSafetensors,
  SGD,
  tensor,
  zeros,
  type Module,
  type Optimizer,
  type Tensor,
} from 'module-device';
import { expectDevice } from 'module-device/testing';
import { expectClose } from '../support/close';
import {
  describeEachDevice,
  describeEachGpu,
  useSimulation,
  trackAllocated,
} from '../support/devices';
import { newClassifier, numbersOf, stateDevices, train } from '../support/training';

type Maker = (model: Module) => Optimizer;

const newAdamW: Maker = (model) => new AdamW(model.parameters(), { lr: 0.05, betas: [0.8, 0.9] });
const newSgd: Maker = (model) => new SGD(model.parameters(), { lr: 0.1, momentum: 0.9 });

function startRun(steps: number, device = 'cpu', make: Maker = newAdamW) {
  const model = newClassifier().to(device);
  const optimizer = make(model);
  return { model, optimizer, losses: train(model, optimizer, steps) };
}

function expectSameRun(run: Omit<ReturnType<typeof startRun>, 'losses'>, unbroken: typeof run) {
  expectClose(numbersOf(run.model), numbersOf(unbroken.model));
  expectClose(numbersOf(run.optimizer), numbersOf(unbroken.optimizer));
}

let folder: string;
beforeAll(() => (folder = mkdtempSync(path.join(tmpdir(), 'optimizer-state-'))));
afterAll(() => rmSync(folder, { recursive: true }));

describeEachGpu('optimizer state', (gpu) => {
  test.each([
    ['AdamW', newAdamW],
    ['SGD', newSgd],
  ])('of %s follows a move between steps, with the result of no move', (_name, make) => {
    const allocated = trackAllocated(gpu);
    const run = startRun(1, 'cpu', make);
    run.model.to(gpu);
    expect(stateDevices(run.optimizer)).toEqual([String(gpu)]);
    train(run.model, run.optimizer, 1);
    run.model.cpu();
    expect(allocated()).toBe(0);
    train(run.model, run.optimizer, 1);
    expectSameRun(run, startRun(3, 'cpu', make));
  });

  test('of two optimizers follows one model, unless it was disposed', () => {
    const allocated = trackAllocated(gpu);
    const { model, optimizer } = startRun(1);
    const [second, third] = [newSgd(model), newAdamW(model)];
    second.step();
    third.step();
    third.dispose();
    model.to(gpu);
    expect([optimizer, second].map(stateDevices)).toEqual([[String(gpu)], [String(gpu)]]);
    // Four small parameters, each with a gradient, two averages and a velocity.
    expect(allocated()).toBe(4 * 5 * 512);
  });

  test('stays float32 when the model is cast', () => {
    const { model, optimizer } = startRun(2);
    const before = numbersOf(optimizer);
    model.to({ device: gpu, dtype: 'bfloat16' });
    expect(numbersOf(optimizer)).toEqual(before);
    optimizer.step();
    expect(optimizer.stateDict().get('state.0.step')?.item()).toBe(3);
  });

  test.each([0, 1])('is right when step %i comes after toAsync has copied', async (earlier) => {
    const run = startRun(earlier);
    await run.model.toAsync(gpu, {
      onProgress: ({ bytes, totalBytes }) => {
        if (bytes === totalBytes) train(run.model, run.optimizer, 1);
      },
    });
    expect(stateDevices(run.optimizer)).toEqual([String(gpu)]);
    train(run.model, run.optimizer, 1);
    expectSameRun(run, startRun(earlier + 2));
  });

  describe.each<[string, Maker, Maker]>([
    ['AdamW', newAdamW, (model) => new AdamW(model.parameters())],
    ['SGD', newSgd, (model) => new SGD(model.parameters())],
  ])('of %s', (_name, make, withDefaults) => {
    test.each([
      ['cpu', String(gpu), 'cpu'],
      [String(gpu), 'cpu', String(gpu)],
    ])('saved on %s resumes on %s as if unbroken', async (from, to, readTo) => {
      const files = ['model', 'optimizer'].map((name) => path.join(folder, `${name}.safetensors`));
      const first = startRun(3, from, make);
      await saveSafetensors(first.model.stateDict(), files[0]);
      await saveSafetensors(first.optimizer.stateDict(), files[1]);

      const model = newClassifier().to(to);
      const optimizer = withDefaults(model);
      model.loadStateDict(await loadSafetensors(files[0]));
      optimizer.loadStateDict(await loadSafetensors(files[1], { device: readTo }));
      expect(optimizer.lr).toBe(first.optimizer.lr);
      expect(stateDevices(optimizer)).toEqual([to]);

      const unbroken = startRun(6, 'cpu', make);
      expectClose([...first.losses, ...train(model, optimizer, 3)], unbroken.losses);
      expectSameRun({ model, optimizer }, unbroken);
    });
  });
});

describeEachDevice('a state dict', (device) => {
  test('is copied by loadStateDict, so that two optimizers never share state', () => {
    const [source, copy] = [startRun(2, String(device)), startRun(0, String(device))];
    const before = numbersOf(source.optimizer);
    copy.optimizer.loadStateDict(source.optimizer.stateDict());
    expect(numbersOf(copy.optimizer)).toEqual(before);
    train(copy.model, copy.optimizer, 1);
    expect(numbersOf(source.optimizer)).toEqual(before);
  });

  test('from before the first step resets an optimizer', () => {
    const [used, fresh] = [startRun(2, String(device)), startRun(0, String(device))];
    used.model.loadStateDict(fresh.model.stateDict());
    used.optimizer.loadStateDict(fresh.optimizer.stateDict());
    train(used.model, used.optimizer, 2);
    expectSameRun(used, startRun(2));
  });

  test('is saved as it was at the call, though training goes on', async () => {
    const { model, optimizer } = startRun(1, String(device));
    const file = path.join(folder, 'early.safetensors');
    const before = numbersOf(optimizer);
    const saving = saveSafetensors(optimizer.stateDict(), file);
    train(model, optimizer, 1);
    await saving;
    optimizer.loadStateDict(await loadSafetensors(file));
    expect(numbersOf(optimizer)).toEqual(before);
  });
});

describe('loadStateDict', () => {
  type State = Map<string, Tensor>;

  test.each<[string, (state: State) => unknown, RegExp]>([
    ['a missing average', (state) => state.delete('state.3.exp_avg'), /3.exp_avg is missing/],
    ['a missing step', (state) => state.delete('state.3.step'), /state.3.step is missing/],
    ['a missing setting', (state) => state.delete('settings.eps'), /settings.eps is missing/],
    ['an unknown key', (state) => state.set('extra', tensor(1)), /unexpected keys: extra/],
    ['a wrong shape', (state) => state.set('state.3.exp_avg', zeros([4])), /2\.bias needs.*\[3\]/],
    ['a step of 0', (state) => state.set('state.3.step', tensor(0)), /whole number/],
    ['a list of steps', (state) => state.set('state.3.step', zeros([2])), /must be one number/],
    ['a bad setting', (state) => state.set('settings.beta1', tensor(1)), /betas\[0\]/],
    ['another model', (state) => state.set('parameter_count', tensor(6)), /for 6 parameters/],
    [
      'a tensor on meta',
      (state) => state.set('state.3.exp_avg', zeros([3], { device: 'meta' })),
      /has no data/,
    ],
  ])('refuses %s and changes nothing', (_fault, spoil, message) => {
    const { optimizer } = startRun(1);
    optimizer.lr = 0.5;
    const before = numbersOf(optimizer);
    const state = startRun(2).optimizer.stateDict();
    spoil(state);
    expect(() => optimizer.loadStateDict(state)).toThrow(CheckpointError);
    expect(() => optimizer.loadStateDict(state)).toThrow(message);
    expect(numbersOf(optimizer)).toEqual(before);
  });

  test("refuses another optimizer's state, a model's, and a plain object", () => {
    const { model, optimizer } = startRun(1);
    expect(() => optimizer.loadStateDict(newSgd(model).stateDict())).toThrow(/class AdamW/);
    expect(() => optimizer.loadStateDict(model.stateDict())).toThrow(/class AdamW/);
    expect(() => optimizer.loadStateDict({} as never)).toThrow(/expected a Map of tensors/);
  });

  test('refuses a model that has no weights yet', () => {
    const optimizer = newAdamW(newClassifier().to('meta'));
    const state = startRun(1).optimizer.stateDict();
    expect(() => optimizer.loadStateDict(state)).toThrow(/0\.weight is on meta.*loadModel/);
  });
});

describe('on a full GPU', () => {
  const simulation = useSimulation({ cacheMemory: false });

  test('a move with room for the weights but not for the state leaves both where they were', () => {
    const run = startRun(1);
    run.optimizer.zeroGrad();
    const failure = simulation().fail('allocate', { after: 11 });
    expect(() => run.model.cuda()).toThrow(OutOfMemoryError);
    failure.dispose();

    expectDevice(run.model, 'cpu');
    expect(stateDevices(run.optimizer)).toEqual(['cpu']);
    expect(cuda.memoryAllocated()).toBe(0);
    train(run.model, run.optimizer, 1);
    expectSameRun(run, startRun(2));
  });

  test('loadStateDict leaves the optimizer and the memory as they were', () => {
    const { optimizer } = startRun(1, 'cuda');
    const state = startRun(2).optimizer.stateDict();
    const before = [numbersOf(optimizer), cuda.memoryAllocated()];
    using _failure = simulation().fail('allocate', { after: 5 });
    expect(() => optimizer.loadStateDict(state)).toThrow(OutOfMemoryError);
    expect([numbersOf(optimizer), cuda.memoryAllocated()]).toEqual(before);
  });
});

describeEachGpu("an optimizer's state dict that is kept in memory", (gpu) => {
  const countIn = (stateDict: Map<string, Tensor>) => stateDict.get('state.0.step')?.item();

  test('follows later steps in its counts too, so that loading it changes nothing', () => {
    const [model, twin] = [newClassifier().to(gpu), newClassifier().to(gpu)];
    const optimizer = newAdamW(model);
    train(model, optimizer, 1);
    const kept = optimizer.stateDict();
    train(model, optimizer, 2);
    expect(countIn(kept)).toBe(3);

    optimizer.loadStateDict(kept);
    expect(train(model, optimizer, 3)).toEqual(train(twin, newAdamW(twin), 6).slice(3));
  });

  test('stays behind whole when the model moves', () => {
    const model = newClassifier();
    const optimizer = newAdamW(model);
    train(model, optimizer, 2);
    const kept = optimizer.stateDict();
    train(model.to(gpu), optimizer, 2);
    expect([countIn(kept), countIn(optimizer.stateDict())]).toEqual([2, 4]);
  });
});
