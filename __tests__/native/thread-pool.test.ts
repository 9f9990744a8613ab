/** The life of the CPU back end's threads. Each test has a process, and so a pool, of its own. */
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setNumThreads } from 'module-device';
import { ADDON_PATH } from '../../src/native/addon';
import { outputOf, runNode } from '../support/programs';
import { testWith } from '../support/system';

/** Defines `sumOfProducts(size)`, which keeps the pool busy, and gives 20 times the size cubed. */
const WORK = `
  const { ones, setNumThreads, tidy } = require('module-device');
  function sumOfProducts(size) {
    const square = ones([size, size]);
    let sum = 0;
    for (let round = 0; round < 20; round++) {
      setNumThreads(2 + (round % 4));
      sum += tidy(() => square.matmul(square).sum().item());
    }
    return sum;
  }
`;

const WORKER = `${WORK}
  const { parentPort, workerData } = require('node:worker_threads');
  parentPort.postMessage(sumOfProducts(workerData));
`;

/** Defines `inWorker(size)`, which resolves once the worker has ended. It loads no addon itself. */
const WORKERS = `
  const { once } = require('node:events');
  const { Worker } = require('node:worker_threads');
  async function inWorker(workerData) {
    const worker = new Worker(${JSON.stringify(WORKER)}, { eval: true, workerData });
    const [[sum]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
    return sum;
  }
`;

const expectedSums = (sizes: number[]) => `${sizes.map((size) => 20 * size ** 3).join()}\n`;

test('worker threads that launch at once each get their own results', () => {
  const program = `${WORKERS}
    Promise.all([128, 160, 192].map(inWorker)).then((sums) => console.log(sums.join()));
  `;
  expect(outputOf(['-e', program])).toBe(expectedSums([128, 160, 192]));
});

test('the pool outlives the only worker that had loaded the addon', () => {
  const program = `${WORKERS}
    inWorker(128).then(async (first) => console.log([first, await inWorker(160)].join()));
  `;
  expect(outputOf(['-e', program])).toBe(expectedSums([128, 160]));
});

test('a process can exit while the threads are still spinning', () => {
  const result = runNode(['-e', `${WORK} sumOfProducts(128); process.exit(7);`]);
  expect(result).toMatchObject({ status: 7, stderr: '' });
});

test.each([0, -1, 1.5, NaN])('%d threads are refused', (count) => {
  expect(() => setNumThreads(count)).toThrow(/setNumThreads/);
});

testWith('Linux')('a process that may use one core gets one thread', () => {
  const [, core] =
    /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8')) ?? [];
  const program = `require(${JSON.stringify(ADDON_PATH)}).threadCount()`;
  const { stdout } = spawnSync('taskset', ['-c', core, process.execPath, '-p', program]);
  expect(String(stdout)).toBe('1\n');
});
