/** Run by .ci/checks/cublas.sh, which builds the stand-in for cuBLAS against NVIDIA's header. */
import fs from 'node:fs';
import path from 'node:path';
import { device, empty } from 'module-device';
import { native } from '../../src/native/addon';
import { SIMULATOR_PATH, simulator } from '../../src/native/simulator';
import { useCudaDriver } from '../../src/runtime/cuda-driver';
import { backendFor } from '../../src/runtime/devices';
import { expectSameAsCpu, FLOATS, product } from '../support/kernels';

const SOUND = process.env.CUBLAS_STAND_IN as string;

/** The stand-in misbehaves according to its file's name. */
function faulty(name: string) {
  const file = path.join(path.dirname(SOUND), `${name}.so`);
  // Writing over a library that is loaded would crash the process.
  if (!fs.existsSync(file)) fs.copyFileSync(SOUND, file);
  return file;
}

/** `simulateCuda` never offers a cuBLAS. */
function simulateWithBlas(blasLibraries: string[], gpus = 1, cacheMemory = false) {
  const machine = simulator().createMachine(Array<number>(gpus).fill(2 ** 28), true);
  const close = useCudaDriver({ library: SIMULATOR_PATH, cacheMemory, blasLibraries });
  return {
    stats: () => simulator().stats(machine),
    [Symbol.dispose]() {
      close();
      simulator().destroyMachine(machine);
    },
  };
}

const status = (index = 0) => native().blasStatus(backendFor(device(index)).id);

let warnings: unknown[];
beforeEach(() => {
  warnings = [];
  jest.spyOn(process, 'emitWarning').mockImplementation((message) => warnings.push(message));
});

describe('a sound cuBLAS', () => {
  let simulation: ReturnType<typeof simulateWithBlas>;
  beforeEach(() => {
    simulation = simulateWithBlas(['/absent/libcublas.so', SOUND], 2);
    expect(status()).toEqual({ active: true, detail: SOUND });
  });
  afterEach(() => {
    simulation[Symbol.dispose]();
    expect(warnings).toEqual([]);
  });

  function ourLaunches(testCase: ReturnType<typeof product>) {
    const before = simulation.stats().launches;
    expectSameAsCpu(testCase);
    return simulation.stats().launches - before;
  }

  test.each(FLOATS)('multiplies %s in each layout that BLAS has', (dtype) => {
    const layouts = ['rows', 'columns', 'padded'] as const;
    for (const [m, n, k] of [
      [5, 7, 9],
      [1, 7, 9],
      [5, 1, 9],
      [5, 7, 1],
      [1, 1, 1],
    ]) {
      for (const a of layouts) {
        for (const b of layouts) {
          expect(ourLaunches(product(m, n, k, { dtype, a, b }))).toBe(0);
          expect(ourLaunches(product(m, n, k, { dtype, a, b, batch: [2, 3] }))).toBe(0);
        }
      }
    }
  });

  test('adds to a bias that one kernel of ours has spread', () => {
    expect(ourLaunches(product(5, 7, 9, { b: 'columns', batch: [3], bias: true }))).toBe(1);
  });

  test.each([1, 2] as const)('repeats operand %i over the batches', (operand) => {
    const batched = product(5, 7, 9, { batch: [3] });
    batched.operands[operand].strides[0] = 0;
    expect(ourLaunches(batched)).toBe(0);
  });

  test('leaves to our kernel what BLAS cannot describe', () => {
    const repeatedRow = product(5, 7, 9);
    repeatedRow.operands[1].strides[0] = 0;
    const unevenBatches = product(5, 7, 9, { batch: [2, 3] });
    unevenBatches.operands[1].strides[0] = 0;
    for (const testCase of [
      repeatedRow,
      unevenBatches,
      product(5, 7, 9, { a: 'scattered' }),
      product(5, 7, 9, { b: 'scattered' }),
      product(5, 7, 9, { dtype: 'int32' }),
      product(5, 7, 0),
    ]) {
      expect(ourLaunches(testCase)).toBe(1);
    }
  });

  test('has a handle for each GPU', () => {
    for (const index of [1, 0, 1]) expectSameAsCpu(product(5, 7, 9), device(index));
    expect(status(1).active).toBe(true);
  });
});

test.each([
  ['cannot-start', 'cublasCreate_v2 failed with status 1'],
  ['ignores-beta', 'it got a trial product wrong'],
  ['uses-tf32', 'it got a trial product wrong'],
  ['fails-later', 'cublasGemmStridedBatchedEx failed with status 14'],
])('a cuBLAS that %s is given up with one warning, and results stay right', (name, cause) => {
  using _simulation = simulateWithBlas([faulty(name)]);
  expectSameAsCpu(product(5, 7, 20, { bias: true }));
  expectSameAsCpu(product(5, 7, 20));
  expect(status().active).toBe(false);
  expect(status().detail).toContain(cause);
  expect(warnings).toEqual([expect.stringContaining(cause)]);
});

test('the next library is tried when one fails', () => {
  using _simulation = simulateWithBlas([faulty('cannot-start'), SOUND]);
  expect([status(), warnings]).toEqual([{ active: true, detail: SOUND }, []]);
});

test('a product that cuBLAS does not support goes to our kernel, and cuBLAS stays', () => {
  using _simulation = simulateWithBlas([faulty('is-choosy')]);
  expectSameAsCpu(product(5, 7, 20, { bias: true }));
  expect([status().active, warnings]).toEqual([true, []]);
});

test('cuBLAS gets the memory that the cache holds, at its start and later', () => {
  using _simulation = simulateWithBlas([SOUND], 1, true);
  for (let round = 0; round < 2; round++) {
    empty([2 ** 27 + 1], { dtype: 'uint8', device: 'cuda' }).dispose();
    expectSameAsCpu(product(5, 7, 9, { bias: true }));
    expect([status().active, warnings]).toEqual([true, []]);
  }
});

test("every function that we use is in NVIDIA's own stub, which then fails to start", () => {
  using _simulation = simulateWithBlas([process.env.CUBLAS_STUB as string]);
  expectSameAsCpu(product(5, 7, 9));
  expect(warnings).toEqual([expect.stringContaining('cublasCreate_v2 failed')]);
});

test('a library that is not cuBLAS is given up', () => {
  using _simulation = simulateWithBlas([SIMULATOR_PATH]);
  expectSameAsCpu(product(5, 7, 9));
  expect(warnings).toEqual([expect.stringContaining('it has no function cublasCreate_v2')]);
});

test('without cuBLAS there is no warning, and the status names what was tried', () => {
  using _simulation = simulateWithBlas(['/absent/libcublas.so']);
  expectSameAsCpu(product(5, 7, 9));
  expect(status().active).toBe(false);
  expect(status().detail).toContain('/absent/libcublas.so');
  expect(warnings).toEqual([]);
});
