/**
 * On CUDA a thread, a warp or from 1,025 terms on a block makes each result. With few results and
 * over 32 terms for each thread, or with over 128 whatever the results, there are several passes.
 */
import { randn, tidy, type DType } from 'module-device';
import {
  describeEachGpuKernels,
  expectSameAsCpu,
  FLOATS,
  fraction,
  largestGrid,
  TOLERANCE,
  type Spec,
} from '../support/kernels';

function reduction(kernel: string, dtype: DType, shape: number[], value?: Spec['value']) {
  const counts = kernel === 'argmax' || (kernel === 'sum' && !dtype.includes('float'));
  const out: Spec = { dtype: counts ? 'int64' : dtype, shape: [shape[0], shape[2]] };
  const tolerance = kernel === 'mean' ? TOLERANCE[dtype as keyof typeof TOLERANCE] : 0;
  return { kernel, operands: [out, { dtype, shape, value }], tolerance };
}

describeEachGpuKernels('reductions', () => {
  test.each([
    [1, 1, 1],
    [300, 15, 1],
    [9, 16, 1],
    [9, 33, 1],
    [2, 1024, 1],
    [3, 1025, 1],
    [1, 8193, 1],
    [5, 32_769, 1],
    [2, 33, 3],
    [2, 129, 600],
    [2, 128, 3],
    [3, 129, 35],
    [1, 16_385, 2],
  ])('over the middle of [%i, %i, %i]', (...shape) => {
    for (const kernel of ['sum', 'mean', 'max', 'argmax']) {
      expectSameAsCpu(reduction(kernel, 'float32', shape));
    }
    expectSameAsCpu(reduction('argmax', 'float32', shape, fraction));
  });

  test.each(['float16', 'bfloat16', 'int32', 'int64', 'bool'] as const)('of %s', (dtype) => {
    for (const kernel of ['sum', 'max', 'argmax']) {
      expectSameAsCpu(reduction(kernel, dtype, [2, 8200, 1]));
      expectSameAsCpu(reduction(kernel, dtype, [2, 130, 3]));
    }
  });

  test('reuse a warp for several rows', () => {
    expectSameAsCpu(reduction('sum', 'float32', [8 * largestGrid() + 4, 16, 1]));
  });

  test('of no elements give 0 for the sum and NaN for the mean', () => {
    expectSameAsCpu(reduction('sum', 'float32', [2, 0, 3]));
    expectSameAsCpu(reduction('mean', 'float32', [2, 0, 1]));
  });

  test.each([
    ['the first NaN', (place: number) => ([8000, 8099].includes(place) ? NaN : Infinity)],
    ['the first of a row of -Infinity', () => -Infinity],
    ['the last element', (place: number) => place],
  ])('find %s across passes', (_, value) => {
    for (const kernel of ['max', 'argmax']) {
      expectSameAsCpu(reduction(kernel, 'float32', [1, 9000, 1], value));
      expectSameAsCpu(reduction(kernel, 'float32', [1, 4500, 2], value));
    }
  });
});

describeEachGpuKernels('softmax and layer norm', (gpu) => {
  function expectRows(dtype: (typeof FLOATS)[number], shape: number[], value = fraction) {
    const rows = { dtype, shape, value };
    const line = { dtype, shape: [shape[1]] };
    const tolerance = 2 * TOLERANCE[dtype];
    expectSameAsCpu({ kernel: 'softmax', operands: [rows, rows], tolerance });
    expectSameAsCpu({ kernel: 'logSoftmax', operands: [rows, rows], tolerance });
    const operands = [rows, rows, line, line];
    expectSameAsCpu({ kernel: 'layerNorm', operands, scalars: [1e-5], tolerance });
  }

  test.each([
    [2, 1],
    [3, 31],
    [3, 512],
    [3, 513],
    [2, 768],
    [1, 16_384],
    [2, 20_487],
  ])('of %i rows of %i', (...shape) => expectRows('float32', shape));

  // Only a block of several warps that goes on to a second row needs every one of its barriers.
  test('reuse a block for several rows', () => {
    tidy(() => {
      const x = randn([largestGrid() + 3, 516]);
      const error = x.to(gpu).softmax().cpu().sub(x.softmax()).abs().max();
      expect(error.item()).toBeLessThan(TOLERANCE.float32);
    });
  });

  test.each(FLOATS)('in %s', (dtype) => {
    expectRows(dtype, [3, 300]);
    expectRows(dtype, [3, 301]);
  });

  test.each([NaN, Infinity, -Infinity])('with %d in a row, or filling it', (special) => {
    expectRows('float32', [3, 300], (at) => (at === 299 || at >= 600 ? special : fraction(at)));
  });
});
