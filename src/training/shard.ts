/** How the rows of a data set are divided among the processes of a job. */
import { checkInteger, show } from '../core/checks';

/** One of several processes. A `ProcessGroup` is one. */
export interface Shard {
  readonly rank: number;
  readonly size: number;
}

export function checkShard(shard: unknown): Shard {
  if (typeof shard !== 'object' || shard === null || !('rank' in shard && 'size' in shard)) {
    throw new TypeError(
      `DataLoader: shard must have a rank and a size, not ${show(shard)}. Pass a process group.`,
    );
  }
  const size = checkInteger('DataLoader', 'shard.size', shard.size, 1);
  const rank = checkInteger('DataLoader', 'shard.rank', shard.rank, 0);
  if (rank < size) return { rank, size };
  throw new RangeError(`DataLoader: shard.rank must be below shard.size (${size}), not ${rank}.`);
}

/**
 * A rank's `count` rows: every `size`th of `order`. So the ranks' nth batches together are the nth
 * batch of one process whose batches are `size` times as large. Past the end it starts again, so that
 * no rank runs out first.
 */
export function rowsOfShard(order: Int32Array, { rank, size }: Shard, count: number): Int32Array {
  return Int32Array.from({ length: count }, (_, at) => order[(at * size + rank) % order.length]);
}
