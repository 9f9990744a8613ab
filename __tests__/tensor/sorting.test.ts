/** Sorting and running sums at the sizes where the kernels change method, against plain JavaScript. */
import { setNumThreads, tensor, type DType } from 'module-device';
import { addon } from '../../src/native/addon';
import { flatten } from '../support/close';
import { describeEachDevice } from '../support/devices';
import {
  describeEachGpuKernels,
  expectSameAsCpu,
  fraction,
  largestGrid,
  run,
} from '../support/kernels';

const SPECIALS = [NaN, -0, 0, Infinity, -Infinity, -NaN, 1e-42, -1e-42];
const { isNaN } = Number;

const PATTERNS: Record<string, (at: number) => number> = {
  distinct: fraction,
  'tied and special': (at) => SPECIALS.at((at * 7) % 23) ?? at % 5,
  ascending: (at) => at,
  equal: () => 1,
};

function stableOrder(values: number[], descending: boolean): number[] {
  const compare = (a: number, b: number) =>
    isNaN(a) || isNaN(b) ? +isNaN(a) - +isNaN(b) : +(a > b) - +(a < b);
  const sign = descending ? -1 : 1;
  return [...values.keys()].sort((a, b) => sign * compare(values[a], values[b]));
}

describeEachDevice(
  'a row',
  (device) => {
    // The CPU changes method at 64 and 2,048. CUDA merges tiles of 1,024, eight at a time.
    test.each([2, 63, 64, 1024, 1025, 2051])('of %i is sorted stably', (length) => {
      for (const [turn, value] of Object.values(PATTERNS).entries()) {
        const row = tensor(
          Array.from({ length }, (_, at) => value(at)),
          { device },
        );
        const descending = (turn + length) % 2 === 0;
        const expected = stableOrder(flatten(row), descending);
        expect(flatten(row.sort(0, { descending }).indices).join()).toBe(expected.join());

        const k = Math.ceil(length / 20);
        const { indices } = row.topk(k, 0, { largest: descending });
        expect(flatten(indices).join()).toBe(expected.slice(0, k).join());
      }
    });

    test('of int64 is sorted, summed and searched beyond 2^53', () => {
      const values = [2n ** 63n - 1n, 2n ** 53n + 1n, -(2n ** 63n), 2n ** 53n, -1n];
      const row = tensor(BigInt64Array.from(values), { device });
      const long = row.pad([0, 300]);
      expect(flatten(long.sort(0, { descending: true }).indices).slice(0, 3)).toEqual([0, 1, 3]);
      expect(flatten(long.topk(2, 0, { largest: false }).indices)).toEqual([2, 4]);
      expect([...row.min().cpu().toTypedArray()]).toEqual([values[2]]);
      expect(row.cumsum(0).cpu().toTypedArray().at(-1)).toBe(2n ** 54n - 1n);
    });
  },
  { cacheMemory: false },
);

test("on the CPU, a vocabulary's order and sums are right, on any number of threads", () => {
  const values = Array.from({ length: 49_152 }, (_, at) => fraction(at));
  const rows = tensor(values).to('bfloat16').expand([3, -1]);
  const expected = stableOrder(flatten(rows.slice(0, 0, 1)), true);
  const defaultThreads = addon().threadCount();
  setNumThreads(3);
  try {
    for (const k of [1, 50, 3072, 3073, 49_152]) {
      expect(flatten(rows.topk(k).indices.slice(0, 2)).join()).toBe(expected.slice(0, k).join());
    }
  } finally {
    setNumThreads(defaultThreads);
  }
  const tenths = tensor(new Float32Array(1_000_000).fill(0.1));
  expect(tenths.cumsum(0).slice(0, -1).item()).toBe(Math.fround(1e6 * Math.fround(0.1)));
});

describeEachGpuKernels('sorting and running sums', () => {
  const argsort = (dtype: DType, rows: number, columns: number, k: number) => ({
    kernel: 'argsort',
    operands: [
      { dtype: 'int64' as const, shape: [rows, k] },
      { dtype, shape: [rows, columns], value: (at: number) => 30 * fraction(at) },
    ],
    scalars: [1],
  });

  test.each<[DType, number, number, number]>([
    ['float32', 1, 9217, 9217],
    ['bfloat16', 2, 8193, 50],
    ['int32', 2, 3000, 1500],
    ['bool', 3, 70, 70],
  ])('argsort of %s [%i, %i] for the first %i', (...sizes) => expectSameAsCpu(argsort(...sizes)));

  test('argsort of more rows than a grid has blocks', () => {
    expectSameAsCpu(argsort('float16', largestGrid() + 1, 3, 2));
  });

  test('argsort refuses to give more than a row has', () => {
    const launch = () => run(argsort('float32', 1, 3, 4), tensor(0).device);
    expect(launch).toThrow('out has the wrong shape');
  });

  test.each([
    [300, 32, 1],
    [3, 33, 1],
    [2, 1024, 1],
    [2, 1025, 1],
    [1, 20_001, 1],
    [2, 40, 30],
    [1, 2100, 3],
  ])('cumsum over the middle of [%i, %i, %i]', (...shape) => {
    for (const [dtype, total] of [
      ['float32', 'float32'],
      ['float16', 'float16'],
      ['int32', 'int64'],
    ] as const) {
      const operands = [
        { dtype: total, shape },
        { dtype, shape },
      ];
      expectSameAsCpu({ kernel: 'cumsum', operands });
    }
  });
});
