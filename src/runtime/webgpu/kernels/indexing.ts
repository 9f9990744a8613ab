/** Gather and scatter. shaders/indexing/places.wgsl names their operands. */
import { sizeOf } from '../../../core/dtype';
import type { View } from '../../view';
import type { ComputeQueue, Kernel } from '../compute';
import { checkCount, queuePass, type Pass } from './pass';

type Indexing = Pass & { operands: Record<'list' | 'table' | 'index', View> };

function queueIndexing(queue: ComputeQueue, pass: Indexing): void {
  const { list, table } = pass.operands;
  const [, n, inner] = list.shape;
  const count = list.numel;
  checkCount(count);
  checkCount(table.shape[1]);
  queuePass(queue, { ...pass, scalars: { count, n, inner, size: table.shape[1] }, threads: count });
}

export const gather: Kernel<'gather'> = (queue, [list, table, index]) => {
  queueIndexing(queue, { file: 'indexing/gather', operands: { list, table, index } });
};

export const scatterAdd: Kernel<'scatterAdd'> = (queue, [table, list, index]) => {
  const operands = { table, list, index };
  queueIndexing(queue, { file: 'indexing/scatter_add', operands, atomic: true });
};

export const scatter: Kernel<'scatter'> = (queue, [table, list, index]) => {
  // Only an element of one word is stored whole. For the others, duplicates must first pick a winner.
  const claims = sizeOf(table.dtype) === 4 ? undefined : queue.scratch('uint32', table.shape);
  if (claims) {
    queueIndexing(queue, { file: 'indexing/claim', operands: { table: claims, list, index } });
  }
  queueIndexing(queue, { file: 'indexing/scatter', operands: { table, list, index, claims } });
};

export const checkScores: Kernel<'checkScores'> = (queue, [scores]) => {
  const file = 'indexing/check_scores';
  queuePass(queue, { file, operands: { scores }, results: 0, batch: scores.shape });
};
