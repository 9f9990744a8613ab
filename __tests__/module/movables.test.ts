import { setImmediate } from 'node:timers/promises';
import {
  beforeDeviceTransfer,
  device,
  devicesOf,
  dispatchModel,
  DisposedError,
  Linear,
  loadModel,
  module_device,
  Module,
  ModuleBusyError,
  onDeviceTransferFailed,
  ones,
  OutOfMemoryError,
  prepareMove,
  saveModel,
  Sequential,
  tidy,
  type Device,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachGpu } from '../support/devices';
import { useFolder } from '../support/files';
import { bare, Leaf, names, thrownBy, Tracked, tracked } from '../support/modules';
import { Session } from '../support/movables';
import { useWarnings } from '../support/warnings';

const CPU = device('cpu');
const warnings = useWarnings();
const inFolder = useFolder();

const fail = (message: string) => () => {
  throw new Error(message);
};

test('the key needs no import', () => {
  expect(prepareMove).toBe(Symbol.for('module-device.prepareMove'));
});

test('a module cannot be a Movable itself, which no move would prepare', () => {
  class Both extends Module {
    [prepareMove](): void {}
  }
  expect(() => new Both()).toThrow(/Both is a Module, and cannot be a Movable too/);
});

describeEachGpu('a Movable', (gpu) => {
  test('that is an object literal is left to move its own contents', () => {
    const inner = new Session();
    const outer = {
      inner,
      table: ones([1]),
      get device() {
        return inner.device;
      },
      [prepareMove]: (target: Device) => inner[prepareMove](target),
    };
    bare({ outer }).to({ device: gpu, dtype: 'float16' });
    expect([inner.log, outer.table.dtype]).toEqual([[`prepare ${gpu}`, 'commit'], 'float32']);
  });

  test('is prepared once wherever it is held, unless it is there or the move is a cast', () => {
    const [direct, nested] = [new Session(), new Session()];
    const pool = new Map([['all', [nested, direct]]]);
    const model = tracked({ direct, child: bare({ pool, direct }), leaf: new Leaf() });
    model.to('float16').to('cpu').to(gpu).to(gpu).to('float32');
    for (const { log } of [direct, nested]) expect(log).toEqual([`prepare ${gpu}`, 'commit']);
    expect([model.devices, model.heard]).toEqual([[gpu], [String(gpu)]]);
  });

  test('counts in devices, and its change alone runs the hooks of all that hold it', () => {
    const session = new Session();
    const model = tracked({ leaf: new Leaf().to(gpu), sessions: [session] });
    const other = tracked({ session });
    expect([model.devices, other.devices]).toEqual([[gpu, CPU], [CPU]]);
    model.to(gpu);
    expect(model.calls[0].transfer).toMatchObject({ from: [gpu, CPU], to: [gpu], bytes: 0 });
    expect([other.devices, other.heard]).toEqual([[gpu], [String(gpu)]]);

    session.device = CPU;
    expect(other.device).toBe(CPU);
    model.sessions.pop();
    model.sessions.push(new Session());
    expect(model.to(gpu).sessions[0].device).toBe(gpu);
    expect([model.devices, session.device]).toEqual([[gpu], CPU]);
  });

  test('may be a plain object that names its device, and is prepared outside every tidy', () => {
    let made: Tensor | undefined;
    const resource = {
      device: 'cpu',
      [Symbol.for('module-device.prepareMove')](target: Device) {
        made = ones([1], { device: target });
        return { commit: () => (resource.device = String(target)), rollback: jest.fn() };
      },
    };
    const model = bare({ resource });
    tidy(() => void model.to(gpu));
    expect([devicesOf(model), made?.item()]).toEqual([[gpu], 1]);
  });

  test('that fails to prepare rolls back those before it, whatever their rollbacks do', () => {
    const sessions = [new Session(), new Session({ rollback: fail('stuck') })];
    sessions.push(new Session({ prepare: fail('no room') }), new Session());
    const model = tracked({ sessions, leaf: new Leaf() });
    expect(() => model.to(gpu)).toThrow('no room');
    expect(sessions.map(({ log }) => log.join())).toEqual([
      `prepare ${gpu},rollback`,
      `prepare ${gpu},rollback`,
      `prepare ${gpu}`,
      '',
    ]);
    expect([model.devices, model.calls]).toEqual([[CPU], []]);
    expect(warnings()).toEqual([
      expect.stringMatching(/CALLBACK_FAILED.*Session in 'sessions'.*stuck/),
    ]);
  });

  test('must return commit and rollback', () => {
    const rollback = jest.fn();
    const model = bare({ odd: { device: CPU, [prepareMove]: () => ({ rollback }) } });
    expect(() => model.to(gpu)).toThrow(/'odd' gave .* Return \{ commit, rollback \}/);
    expect(rollback).toHaveBeenCalledTimes(1);
  });

  test('whose commit throws is as a hook that throws', () => {
    const sessions = [new Session({ commit: fail('late') }), new Session()];
    const model = tracked({ sessions, leaf: new Leaf() });
    expect(() => model.to(gpu)).toThrow('late');
    expect([model.devices, model.heard]).toEqual([[gpu], [String(gpu)]]);
    for (const { log } of sessions) expect(log).toEqual([`prepare ${gpu}`, 'commit']);
  });

  test('that is asynchronous needs toAsync, and is rolled back under to', async () => {
    const model = tracked({ session: new Session({ prepare: setImmediate }), leaf: new Leaf() });
    const error = thrownBy(() => model.to(gpu));
    expect([error instanceof TypeError, String(error)]).toEqual([
      true,
      expect.stringMatching(/toAsync/),
    ]);
    await setImmediate();
    expect([model.devices, model.session.log]).toEqual([[CPU], [`prepare ${gpu}`, 'rollback']]);
    expect((await model.toAsync(gpu)).devices).toEqual([gpu]);
  });

  test.each(['an abort', 'dispose'])(
    'that stalls is given up at %s, and rolled back later',
    async (how) => {
      const controller = new AbortController();
      let finish = jest.fn() as () => void;
      const prepare = () => {
        queueMicrotask(() => (how === 'dispose' ? model.dispose() : controller.abort()));
        return new Promise<void>((resolve) => (finish = resolve));
      };
      const session = new Session({ prepare });
      const model: Tracked = tracked({ session, leaf: new Leaf() });
      await expect(model.toAsync(gpu, { signal: controller.signal })).rejects.toMatchObject({
        name: how === 'dispose' ? DisposedError.name : 'AbortError',
      });
      finish();
      await setImmediate();
      expect([session.device, session.log]).toEqual([CPU, [`prepare ${gpu}`, 'rollback']]);
    },
  );

  test('that is swapped during toAsync is rolled back, and its successor moves', async () => {
    const [first, second] = [new Session(), new Session({ prepare: setImmediate })];
    const model = tracked({ session: first, leaf: new Leaf() });
    await model.toAsync(gpu, { onProgress: () => (model.session = second) });
    expect([first.log[1], second.log[1], model.devices]).toEqual(['rollback', 'commit', [gpu]]);
  });

  test('makes the models that share it overlap', async () => {
    const session = new Session({ prepare: setImmediate });
    const [first, second] = [bare({ session }), bare({ sessions: [session] })];
    const moves = [first.toAsync(gpu), second.toAsync(gpu)];
    expect(() => bare({ session }).to(gpu)).toThrow(ModuleBusyError);
    await Promise.all(moves);
    expect(session.log).toEqual([`prepare ${gpu}`, 'commit']);
  });

  test('joins a load only if that has a device', async () => {
    const model = tracked({ session: new Session({ prepare: setImmediate }), leaf: new Leaf() });
    await saveModel(model, inFolder('m.safetensors'));
    await loadModel(model, inFolder('m.safetensors'));
    expect(model.session.log).toEqual([]);
    await loadModel(model, inFolder('m.safetensors'), { device: gpu });
    expect([model.devices, model.heard]).toEqual([[gpu], [String(gpu)]]);
  });
});

describeEachGpu(
  'Movables in a dispatch',
  () => {
    test('go where their modules compute', async () => {
      const layers = [0, 1, 2].map(() =>
        Object.assign(new Linear(2, 2), { session: new Session() }),
      );
      const model = new Sequential(...layers);
      await dispatchModel(model, { 0: 'cuda:0', 1: 'cuda:1', 2: 'cpu' });
      const places = () => names(layers.map(({ session }) => session.device));
      expect(places()).toEqual(['cuda:0', 'cuda:1', 'cuda:0']);
      model.cpu();
      expect(places()).toEqual(['cpu', 'cpu', 'cpu']);
    });
  },
  2,
);

describe('@onDeviceTransferFailed', () => {
  @module_device({ compatibilityCheck: (_module, where) => where.type !== 'meta' })
  class Server extends Tracked {
    leaf = new Leaf();
    session = new Session();
    log: unknown[] = [];

    @beforeDeviceTransfer pause() {
      this.log.push('paused');
    }
    @onDeviceTransferFailed resume(error: unknown) {
      this.log.push(error, this.session.log.at(-1));
    }
  }

  test.each(['to', 'toAsync'] as const)(
    'gets the error of %s after the rollback',
    async (method) => {
      using simulation = simulateCuda();
      const model = new Server();
      using _failure = simulation.fail('allocate', { after: 0 });
      const error = await (async () => model[method]('cuda'))().catch((thrown: unknown) => thrown);
      expect(error).toBeInstanceOf(OutOfMemoryError);
      expect([model.log, model.devices]).toEqual([['paused', error, 'rollback'], [CPU]]);
    },
  );

  test('does not run before the before-hooks, or after the commit', () => {
    using _simulation = simulateCuda();
    const model = new Server();
    model.registerTransferHook(fail('after'));
    for (const target of ['meta', 'cuda:7', 'cuda']) expect(() => model.to(target)).toThrow();
    expect(model.log).toEqual(['paused']);
  });

  test('cannot hide the error, or stop the others', () => {
    using _simulation = simulateCuda();
    const [broken, sound] = [Object.assign(new Server(), { resume: fail('worse') }), new Server()];
    const vetoing = Object.assign(new Server(), { pause: fail('not now') });
    const unreached = new Server();
    expect(() => new Sequential(broken, sound, vetoing, unreached).cuda()).toThrow('not now');
    expect([sound.log[1], vetoing.log[0]]).toEqual([new Error('not now'), new Error('not now')]);
    expect([unreached.log, warnings()]).toEqual([
      [],
      [expect.stringMatching(/Failed hook of Server.*worse/)],
    ]);
  });
});
