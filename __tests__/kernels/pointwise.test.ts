/** On CUDA, aligned, contiguous floats go four at a time, and any other layout one at a time. */
import { arange, synchronize, tidy, type AnyDType as DType } from 'module-device';
import { DTYPES } from '../../src/core/dtype';
import { addon } from '../../src/native/addon';
import {
  describeEachGpuKernels,
  expectSameAsCpu,
  FLOATS,
  fraction,
  largestGrid,
  run,
  smallWhole,
  TOLERANCE,
  type Spec,
} from '../support/kernels';

const SPECIALS = [0, -0, 1, -1, 2, 0.5, 1e-40, 70_000, 3e9, -1e20, Infinity, -Infinity, NaN];
const special = (place: number) => SPECIALS.at(place) ?? fraction(place);

/** Views of shape [3, 4, 8]. */
const LAYOUTS: Partial<Spec>[] = [
  {},
  { offset: 1 },
  { strides: [64, 16, 1], offset: 16 },
  { strides: [40, 9, 1] },
  { strides: [1, 24, 3] },
  { strides: [0, 0, 1] },
  { strides: [4, 1, 0] },
];

const COMPARISONS = ['eq', 'ne', 'lt', 'le', 'gt', 'ge'];
const UNARY =
  /^(neg|abs|sign|floor|round|sqrt|rsqrt|exp|log|sin|cos|tanh|sigmoid|relu|gelu|geluTanh|silu)$/;
const BINARY = /^(add|sub|mul|div|pow|maximum|minimum|swiglu|eq|ne|lt|le|gt|ge|\w+Backward)$/;

function elementwise(kernel: string, dtype: DType, count: number, value: (at: number) => number) {
  const shape = [count];
  const operands: Spec[] = [
    { dtype: COMPARISONS.includes(kernel) ? 'bool' : dtype, shape },
    { dtype, shape, value: (place) => value(place % 20) },
  ];
  if (BINARY.test(kernel)) {
    operands.push({ dtype, shape, value: (place) => value(Math.floor(place / 20)) });
  }
  return { kernel, operands };
}

describeEachGpuKernels('elementwise kernels', (gpu) => {
  const functions = addon().kernelNames.filter((name) => UNARY.test(name) || BINARY.test(name));

  test.each(functions)('%s of every pair of special floats', (kernel) => {
    // WebGPU's products and quotients may take a subnormal number for 0.
    const flushes = String(gpu) === 'webgpu:0' && /mul|div|swiglu|Backward/.test(kernel);
    const value = (place: number) => (flushes && special(place) === 1e-40 ? 1e-37 : special(place));
    for (const dtype of FLOATS) {
      for (const count of [400, 401]) {
        const tolerance = TOLERANCE[dtype];
        expectSameAsCpu({ ...elementwise(kernel, dtype, count, value), tolerance });
      }
    }
  });

  const ON_BOOL = ['sign', 'add', 'mul', 'maximum', 'minimum', ...COMPARISONS];
  test.each([...ON_BOOL, 'neg', 'abs', 'relu', 'sub', 'pow'])('%s of integers', (kernel) => {
    const value = (place: number) => [-(2 ** 31), 2 ** 31 - 1, 40].at(place) ?? place - 10;
    expectSameAsCpu(elementwise(kernel, 'int32', 400, value));
    expectSameAsCpu(elementwise(kernel, 'int64', 400, value));
    if (ON_BOOL.includes(kernel)) expectSameAsCpu(elementwise(kernel, 'bool', 400, smallWhole));
  });

  test.each([...FLOATS, 'int32', 'int64'] as const)('take any layout of %s', (dtype) => {
    const dense = { dtype, shape: [3, 4, 8] };
    for (const layout of LAYOUTS) {
      const view = { ...dense, ...layout };
      expectSameAsCpu({ kernel: 'sub', operands: [dense, dense, view] });
      expectSameAsCpu({ kernel: 'sub', operands: [dense, { dtype, value: -3 }, view] });
      expectSameAsCpu({ kernel: 'lt', operands: [{ ...dense, dtype: 'bool' }, view, dense] });
      if (!layout.strides?.includes(0)) expectSameAsCpu({ kernel: 'neg', operands: [view, dense] });
    }
  });

  test('keep a constant in float32 beside a half type', () => {
    const view = { dtype: 'float16', shape: [8], value: () => 2 ** -10 } as Spec;
    expectSameAsCpu({ kernel: 'mul', operands: [view, view, { dtype: 'float16', value: 1e6 }] });
  });

  test('cover more elements than one grid has threads', () => {
    const count = largestGrid() * 256 + 5;
    tidy(() => {
      const [expected, actual] = ['cpu', gpu].map((on) => arange(0, count, { device: on }).neg());
      expect(actual.cpu().ne(expected).sum().item()).toBe(0);
    });
  });
});

describeEachGpuKernels('copies', () => {
  test.each(DTYPES)('cast %s to every dtype', (dtype) => {
    for (const target of DTYPES) {
      const operands = [
        { dtype: target, shape: [70] },
        { dtype, shape: [70], value: (place: number) => special(place) * (place > 40 ? 1e9 : 1) },
      ];
      expectSameAsCpu({ kernel: 'copy', operands });
    }
  });

  test.each(['uint8', 'float16', 'float32', 'int64'] as const)('take any layout of %s', (dtype) => {
    const dense = { dtype, shape: [3, 4, 8] };
    for (const layout of LAYOUTS) {
      const view = { ...dense, ...layout };
      const condition = { ...view, dtype: 'bool', value: (place: number) => place % 3 } as Spec;
      expectSameAsCpu({ kernel: 'copy', operands: [dense, view] });
      expectSameAsCpu({ kernel: 'copy', operands: [{ ...dense, dtype: 'float64' }, view] });
      expectSameAsCpu({ kernel: 'where', operands: [dense, condition, view, dense] });
      expectSameAsCpu({ kernel: 'where', operands: [dense, condition, { dtype, value: 7 }, view] });
      if (!layout.strides?.includes(0))
        expectSameAsCpu({ kernel: 'copy', operands: [view, dense] });
    }
  });

  test.each(DTYPES)('count in %s', (dtype) => {
    for (const start of [-3.5, 2 ** 33]) {
      expectSameAsCpu({ kernel: 'arange', operands: [{ dtype, shape: [600] }], scalars: [start] });
    }
  });

  test.each(DTYPES)('fill a view of %s and nothing between its elements', (dtype) => {
    const view = { dtype, shape: [5, 16], strides: [32, 1] };
    expectSameAsCpu({ kernel: 'copy', operands: [view, { dtype, value: -2.5 }] });
  });
});

describeEachGpuKernels('indexing', (gpu) => {
  const index = (dtype: DType, value = (place: number) => (place * 7) % 5) => ({
    dtype,
    shape: [2, 9],
    strides: [1, 2],
    value,
  });
  const listed = (dtype: DType) => ({ dtype, shape: [2, 9, 37] });
  const table = (dtype: DType, size = 5) => ({ dtype, shape: [2, size, 37] });

  test.each(['bool', 'bfloat16', 'float32', 'float64'] as const)('gathers %s', (dtype) => {
    const transposed = { ...table(dtype), strides: [0, 1, 5] };
    expectSameAsCpu({ kernel: 'gather', operands: [listed(dtype), table(dtype), index('int32')] });
    expectSameAsCpu({ kernel: 'gather', operands: [listed(dtype), transposed, index('int64')] });
  });

  test('adds every term of a repeated index', () => {
    const operands = [table('float32'), listed('float32'), index('int64')];
    expectSameAsCpu({ kernel: 'scatterAdd', operands });
  });

  test.each([
    [-1, 5],
    [5, 5],
    [2 ** 32, 5],
    [0, 0],
  ])('reports index %i of %i, and the device stays usable', (bad, size) => {
    const indices = index('int64', (place) => (place === 11 ? bad : 0));
    const [rows, source] = [listed('float32'), table('float32', size)];
    for (const testCase of [
      { kernel: 'gather', operands: [rows, source, indices] },
      { kernel: 'scatterAdd', operands: [source, rows, indices] },
    ]) {
      expect(() => run(testCase, gpu)).toThrow(
        `Index ${bad} is out of range for a dimension of size ${size}`,
      );
      expect(() => synchronize(gpu)).not.toThrow();
    }
  });
});

describeEachGpuKernels('random numbers and optimizers', () => {
  test.each(FLOATS)('draw the same %s as the CPU', (dtype) => {
    for (const kernel of ['uniform', 'normal']) {
      for (const count of [1, 1024, 1027]) {
        const scalars = [2 ** 52 + 1, 2 ** 33 + count];
        expectSameAsCpu({ kernel, operands: [{ dtype, shape: [count] }], scalars });
      }
    }
  });

  test.each(FLOATS)('step a parameter of %s', (dtype) => {
    const values = { dtype, shape: [259], value: fraction };
    const gradient = { dtype, shape: [259] };
    const state = { dtype: 'float32', shape: [259], value: (at: number) => at / 100 } as Spec;
    const tolerance = TOLERANCE[dtype];
    for (const [kernel, operands, scalars] of [
      ['sgd', [values, gradient, undefined], [0.1, 0, 0.01]],
      ['sgd', [values, gradient, state], [0.1, 0.9, 0]],
      ['adamW', [values, gradient, state, state], [0.1, 0.9, 0.999, 1e-8, 0.01, 3]],
    ] as const) {
      expectSameAsCpu({ kernel, operands: [...operands], scalars: [...scalars], tolerance });
    }
  });
});
