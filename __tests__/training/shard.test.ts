/** A `DataLoader` that gives each rank its share of the rows. */
import { arange, DataLoader, getRngState, manualSeed } from 'module-device';
import type { DataLoaderOptions } from 'module-device';

function loaderOf(rows: number, options: DataLoaderOptions) {
  return new DataLoader([arange(0, rows)], options);
}

function passOver(loader: ReturnType<typeof loaderOf>): number[][] {
  return Array.from(loader, ([rows]) => rows.toArray() as number[]);
}

function passOfEachRank(rows: number, size: number, options: DataLoaderOptions): number[][][] {
  return Array.from({ length: size }, (_, rank) => {
    manualSeed(rank);
    const loader = loaderOf(rows, { ...options, shard: { rank, size } });
    const batches = passOver(loader);
    expect(batches).toHaveLength(loader.length);
    return batches;
  });
}

const ascending = (rows: number[]) => rows.toSorted((a, b) => a - b);

test('every rank gets as many rows: the first serve again, or the last are dropped', () => {
  const text = (...pass: Parameters<typeof passOfEachRank>) =>
    passOfEachRank(...pass).map((batches) => batches.join(' '));
  expect(text(7, 3, { batchSize: 2 })).toEqual(['0,3 6', '1,4 0', '2,5 1']);
  expect(text(11, 3, { batchSize: 2, dropLast: true })).toEqual(['0,3', '1,4', '2,5']);
  expect(text(1, 3, {})).toEqual(['0', '0', '0']);
  expect(text(0, 2, {})).toEqual(['', '']);
});

test("the ranks' shuffled batches make up those of one process, whatever their own seeds", () => {
  const ranks = passOfEachRank(24, 3, { batchSize: 2, shuffle: true });
  const [whole] = passOfEachRank(24, 1, { batchSize: 6, shuffle: true });
  const joined = whole.map((_, at) => ascending(ranks.flatMap((batches) => batches[at])));
  expect(joined).toEqual(whole.map(ascending));
  expect(whole.flat()).not.toEqual(ascending(whole.flat()));
  expect(new Set(whole.flat()).size).toBe(24);
});

test('the order follows from the seed and the epoch, and leaves the random stream alone', () => {
  const seeded = (seed: number) => loaderOf(20, { batchSize: 20, shuffle: true, seed });
  const before = getRngState().toArray();
  const loader = seeded(5);
  const [first, second] = [passOver(loader), passOver(loader)];
  expect([loader.epoch, getRngState().toArray()]).toEqual([2, before]);
  expect(second).not.toEqual(first);
  expect(passOver(seeded(6))).not.toEqual(first);

  const resumed = seeded(5);
  resumed.epoch = 1;
  expect(passOver(resumed)).toEqual(second);
  expect(() => (resumed.epoch = -1)).toThrow('epoch must be at least 0');
});

test.each([
  [{ shard: 2 }, 'shard must have a rank and a size'],
  [{ shard: { rank: 2, size: 2 } }, 'shard.rank must be below shard.size (2), not 2'],
  [{ shard: { rank: 0, size: 0 } }, 'shard.size must be at least 1'],
  [{ seed: 0.5 }, 'seed must be a whole number'],
])('%j is refused', (options, message) => {
  expect(() => loaderOf(4, options as never)).toThrow(message);
});
