/** What the WGSL kernels do their own way. __tests__/kernels has the cases that all GPUs share. */
import { arange, tensor, tidy, type AnyDType as DType, type Tensor } from 'module-device';
import { expectClose } from '../support/close';
import { describeWebGpu } from '../support/devices';
import {
  describeWebGpuKernels,
  expectSameAsCpu,
  fraction,
  product,
  smallWhole,
  TOLERANCE,
  webGpuQueue,
  type Case,
  type Spec,
} from '../support/kernels';

const { fround } = Math;

const dense = (dtype: DType, shape: number[], value?: Spec['value']) => ({ dtype, shape, value });

describeWebGpuKernels('functions', (gpu) => {
  const sizes = Array.from({ length: 2000 }, (_, at) => 2 ** (31.7 * fraction(at)));
  const signed = (values: number[]) => values.flatMap((value) => [value, -value]);
  const quarterTurns = Array.from({ length: 400 }, (_, at) => (at * Math.PI) / 2);

  function expectAccurate(ours: (x: Tensor) => Tensor, exact: (x: number) => number, at: number[]) {
    const expected = at.map((x) => fround(exact(fround(x))));
    tidy(() =>
      expectClose(ours(tensor(at, { device: gpu })), expected, { atol: 2e-38, rtol: 2e-6 }),
    );
  }

  test.each([
    ['sin', signed([...sizes, ...quarterTurns])],
    ['cos', signed([...sizes, ...quarterTurns])],
    ['tanh', signed(sizes)],
    ['exp', sizes.map((_, at) => 26 * fraction(at))],
    ['log', [...sizes, 1e-45, 1 - 2 ** -24, 1 + 2 ** -23]],
    ['sqrt', [...sizes, 1e-45]],
  ] as const)('%s is within 2e-6 of its value', (name, values) => {
    expectAccurate(
      (x) => x[name](),
      (x) => Math[name](x),
      [...values],
    );
  });

  test.each([-3, -0.37, 0.5, 7, 12, 13, 41.5, -211, 1e5])('so is a power of %d', (exponent) => {
    const bases = sizes.map((size) => size ** (1 / Math.max(1, Math.abs(exponent))));
    const exact = (x: number) => x ** fround(exponent);
    expectAccurate((x) => x.pow(exponent), exact, signed(bases));
  });

  test.each(['div', 'sqrt'])('%s is rounded as on the CPU, down to subnormal numbers', (kernel) => {
    const anySize = (at: number) => fraction(at) * 2 ** ((at % 277) - 151);
    const wholeOrAny = (whole: (at: number) => number, skipped: number) =>
      dense('float32', [9000], (at) => (at < 1000 ? whole(at) : anySize(at * skipped)));
    const inputs = [wholeOrAny((at) => at * at, 1), wholeOrAny((at) => at, 7)];
    const operands = [dense('float32', [9000]), ...inputs.slice(0, kernel === 'div' ? 2 : 1)];
    expectSameAsCpu({ kernel, operands });
  });

  test('div has the special cases of IEEE 754', () => {
    const edges = signed([0, 1e-45, 3, 3e38, Infinity, NaN]);
    const column = tensor(edges, { device: gpu }).unsqueeze(1);
    const quotients = edges.map((a) => edges.map((b) => fround(fround(a) / fround(b))));
    expect(column.div(column.squeeze(1)).toArray()).toEqual(quotients);
  });

  test.each(['add', 'sub', 'mul', 'pow', 'lt', 'maximum'])('%s carries between words', (kernel) => {
    const edges = [2 ** 32 - 1, 2 ** 32, 2 ** 31, -(2 ** 32) - 1, 2 ** 53 - 1, 2 ** 63, -(2 ** 63)];
    const a = dense('int64', [49], (at) => edges[at % 7]);
    const b = dense('int64', [49], (at) => edges[Math.floor(at / 7)]);
    expectSameAsCpu({ kernel, operands: [dense(kernel === 'lt' ? 'bool' : 'int64', [49]), a, b] });
  });

  test('a draw of 100,000 normal numbers has the bits of the CPU', () => {
    expectSameAsCpu({ kernel: 'normal', operands: [dense('float32', [1e5])], scalars: [7, 1] });
  });
});

describeWebGpu('a launch', (device) => {
  test('may have more workgroups than one dimension of a grid holds', () => {
    const count = 64 * 65_535 + 5;
    tidy(() => {
      const numbers = arange(0, count, { device });
      expect(numbers.cpu().ne(arange(0, count)).sum().item()).toBe(0);
    });
  });
});

describeWebGpuKernels('long sums', () => {
  test.each([
    [1, 3, 'float16'],
    [5, 5, 'float32'],
    [2, 2, 'int32'],
  ] as const)('of a product of %i by %i in %s take several passes', (m, n, dtype) => {
    expectSameAsCpu(product(m, n, 70_001, { dtype, bias: true }));
  });
});

describeWebGpuKernels('a product that would keep a GPU busy for seconds', () => {
  afterEach(() => jest.restoreAllMocks());

  // The last has two passes that add to their own result, which no workgroup may do twice.
  test.each([
    [130, 70, 20, 3 * 64 * 64 * 20, 4],
    [3, 50, 20, 5 * 8 * 20 * 32, 9],
    [2, 20, 32_769, 5 * 8 * 16_384 * 32, 7],
  ])('%i by %i over %i is cut into dispatches', (m, n, k, mostWork, dispatches) => {
    const queue = webGpuQueue();
    jest.replaceProperty(queue, 'mostWork', mostWork);
    jest.replaceProperty(queue, 'limits', { ...queue.limits, maxComputeWorkgroupsPerDimension: 3 });
    const dispatch = jest.spyOn(queue, 'dispatch');
    expectSameAsCpu(product(m, n, k, { batch: [2], bias: true }));
    expect(dispatch).toHaveBeenCalledTimes(dispatches);
  });
});

describeWebGpuKernels('tensors larger than a binding', () => {
  const floats = (...shape: number[]) => dense('float32', shape);
  const index = dense('int64', [1, 40], (at) => (at * 37) % 50);

  // Each has an operand of between 4 and 8 KiB.
  const CASES: Case[] = [
    { kernel: 'add', operands: [floats(1500), floats(1500), { ...floats(1500), offset: 333 }] },
    { kernel: 'copy', operands: [{ ...dense('uint8', [1500]), strides: [3] }, floats(1500)] },
    { kernel: 'sum', operands: [floats(1, 3), floats(1, 500, 3)] },
    { kernel: 'gather', operands: [floats(1, 40, 30), floats(1, 50, 30), index] },
    { kernel: 'scatterAdd', operands: [floats(1, 50, 30), floats(1, 40, 30), index] },
    product(1, 50, 30, { b: 'columns' }),
    product(40, 50, 30, { b: 'columns', bias: true }),
  ];

  let partBytes: number;
  beforeAll(() => {
    ({ partBytes } = webGpuQueue());
    webGpuQueue().partBytes = 4096;
  });
  afterAll(() => void (webGpuQueue().partBytes = partBytes));

  test.each(CASES)('$kernel', (testCase) => expectSameAsCpu(testCase));
});

describeWebGpuKernels('duplicate indices', (gpu) => {
  test.each(['uint8', 'float32', 'int64'] as const)('one whole %s wins a scatter', (dtype) => {
    const values = Array.from({ length: 4000 }, (_, at) => [1, 2, -4, 2 ** 40 + 8][at % 4]);
    tidy(() => {
      const source = tensor(values, { dtype: 'int64', device: gpu }).to(dtype);
      const index = tensor(
        values.map((_, at) => 1 + (at % 3)),
        { dtype: 'int64', device: gpu },
      );
      const before = tensor([9, 9, 9, 9, 9], { dtype, device: gpu });
      const [first, ...rest] = before.scatter(0, index, source).toArray() as number[];
      expect([first, rest.pop()]).toEqual([9, 9]);
      expect(source.slice(0, 0, 4).toArray()).toEqual(expect.arrayContaining(rest));
    });
  });
});

describeWebGpuKernels('the kernels of transformers', () => {
  test.each(['float32', 'bfloat16'] as const)('RMS norm and rotary of %s', (dtype) => {
    const tolerance = TOLERANCE[dtype];
    for (const columns of [6, 2100]) {
      const rows = dense(dtype, [2, 3, columns], fraction);
      const operands = [rows, rows, dense(dtype, [columns])];
      expectSameAsCpu({ kernel: 'rmsNorm', operands, scalars: [1e-6], tolerance });
    }
    const out = dense(dtype, [2, 3, 5, 8]);
    const heads = { ...out, strides: [240, 16, 48, 2], offset: 1 };
    const tables = [dense('float32', [5, 4]), dense('float32', [5, 4])];
    for (const interleaved of [0, 1]) {
      expectSameAsCpu({
        kernel: 'rotary',
        operands: [out, heads, ...tables],
        scalars: [interleaved],
      });
    }
  });

  describe.each([8, 4])('weights of %i bits', (bits) => {
    const blockBytes = 2 + 4 * bits;
    const scalars = [bits];

    /** Each scale is 0.25, 0.5 or 1. It starts in the middle of a word. */
    function packed(rows: number, columns: number): Spec {
      const value = (place: number) => {
        const byte = (place - 2) % blockBytes;
        return [0, 0x34 + 4 * (place % 3)][byte] ?? Math.floor(32 * fraction(place) + 128);
      };
      return { ...dense('uint8', [rows, (columns / 32) * blockBytes], value), offset: 2 };
    }

    test('are packed to the bytes of the CPU', () => {
      const extremes = [0, 1e-38, 1e-42, 1e9, Infinity, -Infinity, NaN];
      const value = (at: number) => fraction(at) * (extremes[Math.floor(at / 32)] ?? 1);
      const operands = [packed(60, 96), dense('float32', [60, 96], value)];
      expectSameAsCpu({ kernel: 'quantize', operands, scalars });
    });

    test('are unpacked', () => {
      const operands = [dense('float16', [5, 96]), packed(5, 96)];
      expectSameAsCpu({ kernel: 'dequantize', operands, scalars });
    });

    test.each([
      [1, 19, 32],
      [3, 9, 608],
      [70, 67, 96],
      [1, 3, 16_416],
      [5, 3, 16_416],
    ])('multiply %i rows by %i, over %i', (m, n, k) => {
      // The CPU rounds each block of these to 16-bit integers, which leaves them as they are.
      const a = dense('float32', [m, k], (at) => Math.sign(smallWhole(at)));
      const operands = [dense('float32', [m, n]), a, packed(n, k), dense('float32', [n])];
      expectSameAsCpu({ kernel: 'quantizedMatmul', operands, scalars, tolerance: 1e-3 });
    });
  });
});
