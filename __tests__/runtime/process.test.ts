/** What only a whole process can show: bounded memory, worker threads, exits and broken installs. */
import { cpSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { cuda, empty } from 'module-device';
import { SIMULATOR_PATH } from '../../src/native/simulator';
import { ON_THE_DRIVER } from '../support/devices';
import { outputOf, ROOT, runNode } from '../support/programs';
import { testWith } from '../support/system';

const MIB = 2 ** 20;
const SIMULATE = ['-r', 'module-device/simulate'];
const machines: [string, string[]][] = [['on the simulator', SIMULATE]];
if (cuda.isAvailable()) machines.push([ON_THE_DRIVER, []]);

const program = (name: string) => path.join('__tests__', 'programs', `${name}.js`);

function memoryOf(flags: string[], ...args: string[]) {
  const output = outputOf([...flags, program('never-disposes'), ...args]);
  return JSON.parse(output) as { hostGrowth: number; gpuPeak: number };
}

test('10,000 tensors of 4 MB in a loop that never yields stay in bounded memory on the CPU', () => {
  expect(memoryOf([], 'tensors', 'cpu').hostGrowth).toBeLessThan(256 * MIB);
});

test('dropped models are reclaimed even when they share a layer with a live one', () => {
  expect(memoryOf([], 'models', 'cpu').hostGrowth).toBeLessThan(256 * MIB);
});

describe.each(machines)('%s', (_name, flags) => {
  test('10,000 tensors of 4 MB in a loop that never yields stay in bounded memory', () => {
    expect(memoryOf(flags, 'tensors', 'cuda').gpuPeak).toBeLessThan(256 * MIB);
  });

  test('three workers compute at once, and end with tensors alive', () => {
    expect(JSON.parse(outputOf([...flags, program('workers'), 'three']))).toEqual([
      4096, 4096, 4096,
    ]);
  });

  test('workers that are terminated in the middle of a move leave nothing behind', () => {
    // Six more workers, each with a 32 MiB model on both devices.
    expect(Number(outputOf([...flags, program('workers'), 'terminate']))).toBeLessThan(64 * MIB);
  });

  test('process.exit in the middle of a move exits with its code', () => {
    expect(runNode([...flags, program('workers'), 'exit'])).toMatchObject({
      status: 7,
      signal: null,
    });
  });
});

test('a driver that cannot be loaded is named, with the remedy', () => {
  const script = `console.log(require('module-device').cuda.unavailableReason())`;
  const reason = outputOf(['-e', script], { MODULE_DEVICE_CUDA_DRIVER: '/missing/libcuda.so' });
  expect(reason).toMatch(/\/missing\/libcuda\.so could not be loaded.*MODULE_DEVICE_CUDA_DRIVER/);
});

test.each([
  ['', 2 * MIB],
  ['off', 0],
])('with MODULE_DEVICE_CUDA_CACHE=%s, %i bytes stay reserved after a dispose', (value, bytes) => {
  const script = `const { cuda, empty } = require('module-device');
    empty([1], { device: 'cuda' }).dispose();
    process.stdout.write(String(cuda.memoryReserved()));`;
  const env = { MODULE_DEVICE_CUDA_DRIVER: SIMULATOR_PATH, MODULE_DEVICE_CUDA_CACHE: value };
  expect(Number(outputOf(['-e', script], env))).toBe(bytes);
});

testWith('Linux').each([MIB, 16 * MIB])(
  'a child process inherits no page of a tensor of %i bytes',
  (bytes) => {
    using values = empty([bytes], { dtype: 'uint8' });
    using lent = values.borrow();
    const mappings = readFileSync('/proc/self/smaps', 'utf8').matchAll(
      /^([\da-f]+)-([\da-f]+) .*?^VmFlags: ([^\n]*)/gms,
    );
    const holder = [...mappings].find(
      ([, start, end]) => BigInt(`0x${start}`) <= lent.pointer && lent.pointer < BigInt(`0x${end}`),
    );
    // "Do not copy on fork".
    expect(holder?.[3].split(' ')).toContain('dc');
  },
);

test('a package whose addon was never built still imports, and says how to build it', () => {
  const folder = mkdtempSync(path.join(tmpdir(), 'unbuilt-'));
  try {
    cpSync(path.join(ROOT, 'dist'), path.join(folder, 'dist'), { recursive: true });
    const env = { NODE_PATH: path.join(ROOT, 'node_modules'), MODULE_DEVICE_BINARIES: '' };
    const script = `const md = require(process.argv[1]); console.log(md.cuda.isAvailable()); md.ones([1])`;
    const { stdout, stderr } = runNode(['-e', script, path.join(folder, 'dist')], env);
    expect(stdout.trim()).toBe('false');
    expect(stderr).toContain('npm rebuild module-device');
  } finally {
    rmSync(folder, { recursive: true });
  }
});
