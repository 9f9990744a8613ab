/** Run by .ci/checks/cublas.sh, which builds the stand-in for cuBLAS against NVIDIA's header. */
import fs from 'node:fs';
import path from 'node:path';
import {
  cuda,
  Embedding,
  Module,
  device,
  empty,
  noGrad,
  tidy,
  warmUp,
  zeros,
  type Tensor,
} from 'module-device';
import { native } from '../../src/native/addon';
import { SIMULATOR_PATH, simulator } from '../../src/native/simulator';
import { useCudaDriver } from '../../src/runtime/cuda-driver';
import { backendFor } from '../../src/runtime/devices';
import { expectSameAsCpu, FLOATS, product } from '../support/kernels';
import { outputOf } from '../support/programs';
import { distilgpt2, miniLm } from '../support/sized-models';

const SOUND = process.env.CUBLAS_STAND_IN as string;

/** The stand-in misbehaves according to its file's name. */
function faulty(name: string) {
  const file = path.join(path.dirname(SOUND), `${name}.so`);
  // Writing over a library that is loaded would crash the process.
  if (!fs.existsSync(file)) fs.copyFileSync(SOUND, file);
  return file;
}

/** `simulateCuda` never offers a cuBLAS. With a card, this is a dry run. */
function simulateWithBlas(blasLibraries: string[], gpus = 1, cacheMemory = false, card?: string) {
  const memory = Array<number>(gpus).fill(card ? 2 ** 36 : 2 ** 28);
  const machine = simulator().createMachine(memory, true, card, card === undefined);
  const close = useCudaDriver({ library: SIMULATOR_PATH, cacheMemory, blasLibraries });
  return {
    machine,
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

  /** Split heads: `[batch, length, heads, size]` with its middle dimensions swapped. */
  function withSplitHeads(testCase: ReturnType<typeof product>) {
    const [batch, heads, length, size] = testCase.operands[1].shape;
    testCase.operands[1].strides = [length * heads * size, size, heads * size, 1];
    expect(batch).toBeGreaterThan(1);
    return testCase;
  }

  test.each(FLOATS)('takes two batch dimensions of %s', (dtype) => {
    const heads = withSplitHeads(product(4, 6, 8, { dtype, batch: [2, 3], b: 'columns' }));
    expect(ourLaunches(heads)).toBe(0);
  });

  test('takes three, of which some repeat a matrix, and adds a bias', () => {
    const repeats = product(4, 6, 8, { batch: [2, 3, 2], bias: true });
    repeats.operands[1].strides[1] = 0;
    repeats.operands[2].strides[0] = 0;
    expect(ourLaunches(repeats)).toBe(1);
  });

  test.each([[[2, 4]], [[4, 2]]])('loops over %j batches whose addresses are odd', (batch) => {
    expect(ourLaunches(withSplitHeads(product(65, 63, 67, { batch })))).toBe(0);
  });

  test('gets a dense copy of large factors that BLAS cannot describe', () => {
    const large = product(256, 256, 512, { batch: [4], a: 'scattered', b: 'scattered' });
    large.operands[2].strides[0] = 0;
    large.operands[1].strides[0] = 2;
    expect(ourLaunches(large)).toBe(2);
  });

  test('leaves to our kernel the small products that BLAS cannot describe', () => {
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
])('a cuBLAS that %s is set aside with one warning, and results stay right', (name, cause) => {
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

test.each(['at its start', 'later'])('cuBLAS is tried again after it lacked memory %s', (when) => {
  using simulation = simulateWithBlas([SOUND]);
  using x = zeros([8, 8], { device: 'cuda' });
  const usesBlas = () => {
    const before = simulation.stats().launches;
    x.matmul(x).dispose();
    return simulation.stats().launches === before;
  };
  if (when === 'later') expect(usesBlas()).toBe(true);
  {
    using _hog = empty([2 ** 27 + 1], { dtype: 'uint8', device: 'cuda' });
    expect(Array.from({ length: 10 }, usesBlas)).not.toContain(true);
  }
  expect(Array.from({ length: 10 }, usesBlas).slice(-2)).toEqual([true, true]);
  expect([status().active, warnings]).toEqual([true, [expect.stringContaining('until it works')]]);
});

test('a cuBLAS that always fails is tried ever more rarely', () => {
  using simulation = simulateWithBlas([faulty('fails-later')]);
  using x = zeros([17], { device: 'cuda' });
  status();
  const before = simulation.stats().downloads;
  for (let round = 0; round < 1000; round++) x.matmul(x).dispose();
  // The stand-in reads three matrices for each call.
  const calls = (simulation.stats().downloads - before) / 3;
  expect(calls).toBeGreaterThan(1);
  expect(calls).toBeLessThanOrEqual(16);
});

describe.each(['float32', 'float16'] as const)('on a dry-run H100, in %s', (dtype) => {
  /** The calls that reach cuBLAS, each as "m n k batches", and our own matmul kernels. */
  function productsOf(makeModel: () => Module & { forward(ids: Tensor): Tensor }, shape: number[]) {
    const library = faulty('only-logs');
    using simulation = simulateWithBlas([library], 1, true, 'H100');
    using model = makeModel().to({ device: 'cuda', dtype });
    using ids: Tensor = zeros(shape, { dtype: 'int32', device: 'cuda' });
    expect(status().active).toBe(true);

    fs.writeFileSync(`${library}.log`, '');
    simulator().startLaunchLog(simulation.machine);
    const waits = simulation.stats().synchronizations;
    noGrad(() => tidy(() => void model.forward(ids)));
    expect(simulation.stats().synchronizations).toBe(waits);
    const kernels = simulator().finishLaunchLog(simulation.machine);
    cuda.synchronize();
    return {
      calls: fs.readFileSync(`${library}.log`, 'utf8').trim().split('\n'),
      ours: kernels.filter(({ kernel }) => /^mat(mul|vec)/.test(kernel)),
    };
  }

  const batched = (calls: string[]) => calls.filter((call) => !call.endsWith(' 1'));

  // Their attention is a kernel of its own.
  test('every product of distilgpt2 at 8 x 512 is one call', () => {
    const { calls, ours } = productsOf(distilgpt2, [8, 512]);
    expect([calls.length, batched(calls), ours]).toEqual([6 * 4 + 1, [], []]);
  });

  test('every product of MiniLM at 64 x 256 is one call', () => {
    const { calls, ours } = productsOf(miniLm, [64, 256]);
    expect([calls.length, batched(calls), ours]).toEqual([6 * 6, [], []]);
  });

  test('each product of an attention that is written with matmul is one call', () => {
    class Unfused extends Module {
      embedding = new Embedding(1, 768);

      forward(ids: Tensor) {
        const heads = this.embedding.forward(ids).reshape([8, 512, 12, 64]).transpose(1, 2);
        return heads.matmul(heads.transpose(2, 3)).softmax().matmul(heads);
      }
    }
    const { calls, ours } = productsOf(() => new Unfused(), [8, 512]);
    expect([calls, ours]).toEqual([['512 512 64 96', '64 512 512 96'], []]);
  });
});

test('warmUp runs the trial, so that a first product does not wait', async () => {
  using simulation = simulateWithBlas([SOUND], 1, true);
  await warmUp('cuda');
  using x = zeros([8, 8], { device: 'cuda' });
  const before = simulation.stats();
  x.matmul(x).dispose();
  const { launches, synchronizations } = before;
  expect(simulation.stats()).toMatchObject({ launches, synchronizations });
});

test('a product during a warm-up is right, and a failure there is reported by it', async () => {
  for (const library of [SOUND, faulty('ignores-beta')]) {
    using _simulation = simulateWithBlas([library], 1, true);
    const warm = warmUp('cuda');
    await new Promise(setImmediate);
    expectSameAsCpu(product(5, 7, 9, { bias: true }));
    await warm;
    expect(status().active).toBe(library === SOUND);
  }
  expect(warnings).toEqual([expect.stringContaining('trial product')]);
});

test('MODULE_DEVICE_CUBLAS names a library beside a named driver', () => {
  const program = `
    const { ones } = require('module-device');
    const { cudaDriver } = require('./dist/runtime/cuda-driver');
    const x = ones([3, 3], { device: 'cuda' });
    console.log(JSON.stringify([x.matmul(x).sum().item(), cudaDriver().gpus[0].blasStatus()]));
  `;
  const env = { MODULE_DEVICE_CUDA_DRIVER: SIMULATOR_PATH, MODULE_DEVICE_CUBLAS: SOUND };
  expect(JSON.parse(outputOf(['-e', program], env))).toEqual([27, { active: true, detail: SOUND }]);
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

test('without cuBLAS a small product gives no warning, and the status names what was tried', () => {
  using _simulation = simulateWithBlas(['/absent/libcublas.so']);
  expectSameAsCpu(product(5, 7, 9));
  expect(status().active).toBe(false);
  expect(status().detail).toContain('/absent/libcublas.so');
  expect(warnings).toEqual([]);
});
