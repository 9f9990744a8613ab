/**
 * The sizes lie on both sides of every tile's edges. On CUDA, 1 to 4 rows go to the vector kernels,
 * up to 48 to the flat tile, and more to the small one, or to the large one if that fills the GPU.
 * cuda/launches.test.ts checks that they do, on every card.
 */
import '../support/without-cublas';
import {
  batchForLargeTiles,
  describeEachGpuKernels,
  expectSameAsCpu,
  FLOATS,
  fraction,
  largestGrid,
  product,
  run,
  type Product,
} from '../support/kernels';

const LAYOUTS = ['rows', 'columns', 'scattered'] as const;

const ONE_FOR_EACH_KERNEL = [
  [3, 37, 131],
  [17, 65, 35],
  [65, 67, 33],
  [129, 131, 17],
];

describeEachGpuKernels('matmul', (gpu) => {
  test.each([
    [1, 1, 1],
    [1, 32, 32],
    [1, 33, 7],
    [2, 3, 129],
    [4, 31, 300],
    [5, 1, 1],
    [16, 64, 16],
    [15, 63, 15],
    [48, 5, 17],
    [49, 5, 17],
    [64, 64, 32],
    [256, 256, 8],
    [130, 255, 7],
  ])('%i by %i, over %i', (m, n, k) => {
    expectSameAsCpu(product(m, n, k, { b: 'rows' }));
    expectSameAsCpu(product(m, n, k, { b: 'columns', bias: true }));
  });

  describe.each(ONE_FOR_EACH_KERNEL)('%i by %i, over %i', (m, n, k) => {
    const sized = (options: Product = {}, depth = k) =>
      product(m, n, depth, { ...options, batch: m > 128 ? batchForLargeTiles() : [] });

    test('takes any strides', () => {
      for (const a of LAYOUTS) {
        for (const b of LAYOUTS) expectSameAsCpu(sized({ a, b }));
      }
    });

    test.each([...FLOATS, 'int32', 'int64'] as const)('adds a bias in %s', (dtype) => {
      expectSameAsCpu(sized({ dtype, a: 'padded', b: 'padded', bias: true }));
      expectSameAsCpu(sized({ dtype, b: 'columns', bias: true }));
    });

    test('gives the bias when there is nothing to sum', () => {
      expectSameAsCpu(sized({ bias: true }, 0));
    });

    test('keeps an infinity to its own row and column', () => {
      const [out, a, b] = sized().operands;
      const spoilt = (last: number) => (place: number) => (place === last ? Infinity : 1);
      const operands = [
        out,
        { ...a, value: spoilt(m * k - 1) },
        { ...b, value: spoilt(k * n - 1) },
      ];
      expectSameAsCpu({ kernel: 'matmul', operands });
    });
  });

  test.each([1, 3, 20])('broadcasts batches of %i rows', (m) => {
    for (const [operand, dim] of [
      [1, 0],
      [1, 1],
      [2, 0],
      [2, 1],
    ] as const) {
      const batched = product(m, 9, 6, { batch: [2, 3], bias: true });
      batched.operands[operand].strides[dim] = 0;
      expectSameAsCpu(batched);
    }
  });

  test('multiplies contiguous batches by one matrix', () => {
    const batched = product(5, 9, 6, { batch: [2, 3] });
    batched.operands[1].strides = [90, 30, 6, 1];
    batched.operands[2].strides = [0, 0, 1, 6];
    expectSameAsCpu(batched);
  });

  test.each(FLOATS)('loads aligned %s as vectors, up to a ragged edge', (dtype) => {
    for (const m of [1, 8, 52]) {
      for (const a of ['rows', 'columns'] as const) {
        for (const b of ['rows', 'columns'] as const) {
          const aligned = product(m, 36, 44, { dtype, a, b, bias: true });
          expectSameAsCpu(aligned);
          aligned.operands[1].shape[1] = aligned.operands[2].shape[0] = 42;
          expectSameAsCpu(aligned);
        }
      }
    }
  });

  describe.each([
    [1, 3, 'columns'],
    [1, 36, 'rows'],
    [5, 7, 'columns'],
    [49, 5, 'rows'],
  ] as const)('splits the long sum of %i by %i, with b in %s,', (m, n, b) => {
    // One row against contiguous columns is split only from a depth of 1024 on.
    const extra = m === 1 && b === 'columns' ? 768 : 0;

    test.each(FLOATS)('and adds the bias once in %s', (dtype) => {
      expectSameAsCpu(product(m, n, 256 + extra, { dtype, b, bias: true }));
      expectSameAsCpu(
        product(m, n, 419 + extra, { dtype, b, bias: true, batch: m > 1 ? [2] : [] }),
      );
    });

    test('with the same bits every time', () => {
      const operands = product(m, n, 1000 + extra, { b }).operands.map(
        (spec) => spec && { ...spec, value: fraction },
      );
      const [first, second] = [0, 1].map(() => run({ kernel: 'matmul', operands }, gpu));
      expect(second[0]).toEqual(first[0]);
      expectSameAsCpu({ kernel: 'matmul', operands, tolerance: 1e-3 });
    });
  });

  test('takes more batches than a grid has rows', () => {
    expectSameAsCpu(product(1, 1, 2, { batch: [65_537] }));
  });

  test('reuses a block for several tiles', () => {
    const batch = [largestGrid() + 9];
    expectSameAsCpu(product(5, 2, 2, { batch }));
    expectSameAsCpu(product(1, 2, 2, { batch }));
  });

  test.each(['float16', 'bfloat16'] as const)('accumulates %s in float32', (dtype) => {
    for (const m of [1, 5]) {
      const operands = product(m, 1, 4096, { dtype }).operands.map(
        (spec) => spec && { ...spec, value: () => 1 },
      );
      const [out] = run({ kernel: 'matmul', operands }, gpu);
      expect([...out]).toEqual(Array(m).fill(4096));
    }
  });

  test.each(['int32', 'int64'] as const)('wraps round in %s', (dtype) => {
    const operands = product(3, 3, 5, { dtype }).operands.map(
      (spec) => spec && { ...spec, value: (place: number) => 2 ** 31 - 1 - place },
    );
    expectSameAsCpu({ kernel: 'matmul', operands });
  });
});
