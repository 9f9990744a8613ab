import { spawnSync } from 'node:child_process';
import { ADDON_PATH } from '../../src/native/addon';
import { SIMULATOR_PATH } from '../../src/native/simulator';

/** Gives a program `open()`, and `startEndlessCopy()`, which resolves once bytes are moving. */
const PRELUDE = `
  const { Worker, parentPort } = require('node:worker_threads');
  const { setTimeout: sleep } = require('node:timers/promises');
  const addon = require(${JSON.stringify(ADDON_PATH)});
  const driver = ${JSON.stringify(SIMULATOR_PATH)};
  const simulator = { exports: {} };
  process.dlopen(simulator, driver);

  const heldBy = (machine) =>
    Object.values(simulator.exports.resources(machine)).reduce((sum, amount) => sum + amount);

  function open() {
    const machine = simulator.exports.createMachine([2 ** 28], true);
    const runtime = addon.createRuntime(new Float64Array(8));
    runtime.openCuda(driver, { cacheMemory: true, blasLibraries: [], warn: () => runtime });
    return { machine, runtime };
  }

  async function startEndlessCopy(runtime, done) {
    const bytes = 2 ** 25;
    const piece = [bytes, 0, runtime.allocate(0, bytes), 0, 9, 0, runtime.allocate(1, bytes), 0, 9];
    const job = runtime.startCopy(Float64Array.from(Array(8192).fill(piece).flat()), done);
    while (job.bytesDone() === 0) await sleep(1);
  }
`;

function run(program: string) {
  const source = `${PRELUDE}; (async () => { ${program} })();`;
  const { status, stdout, stderr } = spawnSync(process.execPath, ['--expose-gc', '-e', source], {
    encoding: 'utf8',
    timeout: 100_000,
  });
  return { status, stdout, stderr };
}

test('process.exit() works with copies in flight', () => {
  const result = run(`
    await startEndlessCopy(open().runtime, () => {});
    process.exit(7);
  `);
  expect(result).toEqual({ status: 7, stdout: '', stderr: '' });
});

test('a job keeps the process alive only if it has a callback', () => {
  const result = run(`
    globalThis.runtime = open().runtime;
    await startEndlessCopy(runtime);
    runtime.startCopy(new Float64Array(0), () => console.log('called'));
    try {
      runtime.startCopy(new Float64Array(1), () => console.log('refused, yet called'));
    } catch {}
  `);
  expect(result).toEqual({ status: 0, stdout: 'called\n', stderr: '' });
});

test('a callback that throws is an uncaught exception', () => {
  const result = run(`
    process.on('uncaughtException', (error) => console.log(error.message));
    open().runtime.freeInBackground([], () => { throw new Error('from the callback'); });
  `);
  expect(result).toEqual({ status: 0, stdout: 'from the callback\n', stderr: '' });
});

test('workers that are terminated in mid-copy leave nothing behind', () => {
  const worker = `${PRELUDE};
    const { machine, runtime } = open();
    startEndlessCopy(runtime, () => {}).then(() => {
      parentPort.postMessage(machine);
      for (;;) {
        try { runtime.free(0); } catch {}
        runtime.watch(runtime.allocate(0, 0), [addon.weaken({})]);
      }
    });
  `;
  const result = run(`
    const held = await Promise.all([0, 1, 2].map(async () => {
      const worker = new Worker(${JSON.stringify(worker)}, { eval: true });
      const [machine] = await require('node:events').once(worker, 'message');
      const before = heldBy(machine);
      await worker.terminate();
      return [before > 0, heldBy(machine)];
    }));
    console.log(held.join(' '));
  `);
  expect(result).toEqual({ status: 0, stdout: 'true,0 true,0 true,0\n', stderr: '' });
});

test('a runtime is freed when it is collected, but not while a method of it is held', () => {
  const result = run(`
    const collect = async () => {
      for (let round = 0; round < 3; round++) { gc(); await sleep(1); }
    };
    let { machine, allocate } = (() => {
      const { machine, runtime } = open();
      return { machine, allocate: runtime.allocate };
    })();
    await collect();
    console.log(allocate(1, 100), heldBy(machine) > 0);
    allocate = undefined;
    await collect();
    console.log(heldBy(machine));
  `);
  expect(result).toEqual({ status: 0, stdout: '1 true\n0\n', stderr: '' });
});
