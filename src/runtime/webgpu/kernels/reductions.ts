/**
 * Reductions and running sums over the middle of `[outer, length, inner]`. A pass cuts the length
 * into chunks and reduces each, and passes repeat until one chunk is left. No atomics are involved,
 * so one adapter gives the same bits each time.
 */
import type { View } from '../../view';
import type { ComputeQueue, Kernel } from '../compute';
import { ELEMENT_WORK, GROUP_SIZE, queuePass, totalOf, valuesOf, type Pass } from './pass';
import { elementwise } from './pointwise';

/** The most terms for one thread. Fewer would take more passes, and more leave a GPU idle. */
const THREAD_TERMS = 32;

/** A line gets more threads only when each would have over this many terms. */
const LEAST_THREAD_TERMS = 4;

interface Chunks {
  readonly source: View;
  /** The threads that share a chunk: a power of two. */
  readonly lanes: number;
  readonly chunkLength: number;
  /** That of the pass's result. */
  readonly shape: readonly [outer: number, chunks: number, inner: number];
}

/** Neighbouring threads read neighbouring elements, so they share a chunk only if `inner` is 1. */
function lanesFor({ shape: [, length, inner] }: View): number {
  let lanes = 1;
  while (inner === 1 && lanes < GROUP_SIZE && lanes * LEAST_THREAD_TERMS < length) lanes *= 2;
  return lanes;
}

export function chunksOf(source: View, lanes = lanesFor(source)): Chunks {
  const [outer, length, inner] = source.shape;
  const chunkLength = lanes * THREAD_TERMS;
  const count = Math.max(Math.ceil(length / chunkLength), 1);
  return { source, lanes, chunkLength, shape: [outer, count, inner] };
}

export function queueChunks(queue: ComputeQueue, cut: Chunks, pass: Pass): void {
  const { source, lanes, chunkLength } = cut;
  const [outer, chunks, inner] = cut.shape;
  const count = outer * chunks * inner;
  queuePass(queue, {
    words: { values: valuesOf(source.dtype) },
    ...pass,
    scalars: { count, length: source.shape[1], inner, chunks, chunkLength, lanes },
    threads: count * lanes,
    work: source.numel * ELEMENT_WORK,
  });
}

function sumChunks(queue: ComputeQueue, cut: Chunks, out: View): void {
  queueChunks(queue, cut, { file: 'reduce/sum', operands: { out, source: cut.source } });
}

export function sum(queue: ComputeQueue, [out, source]: readonly [View, View]): void {
  const cut = chunksOf(source);
  if (cut.shape[1] === 1) {
    sumChunks(queue, cut, out);
  } else {
    const totals = queue.scratch(totalOf(source.dtype), cut.shape);
    sumChunks(queue, cut, totals);
    sum(queue, [out, totals]);
  }
}

const divide = elementwise('div');

export const mean: Kernel<'mean'> = (queue, [out, source]) => {
  const totals = out.dtype === 'float32' ? out : queue.scratch('float32', out.shape);
  sum(queue, [totals, source]);
  divide(queue, [out, totals, { dtype: 'float32', value: source.shape[1] }]);
};

function findMax(
  queue: ComputeQueue,
  wanted: { out?: View; indices?: View },
  source: View,
  sourceIndices?: View,
): void {
  const cut = chunksOf(source);
  const isLast = cut.shape[1] === 1;
  const out = isLast ? wanted.out : queue.scratch(totalOf(source.dtype), cut.shape);
  const indices = isLast ? wanted.indices : wanted.indices && queue.scratch('uint32', cut.shape);
  const operands = { out, indices, source, sourceIndices };
  queueChunks(queue, cut, { file: 'reduce/max', operands, results: 2 });
  if (!isLast && out) findMax(queue, wanted, out, indices);
}

export const max: Kernel<'max'> = (queue, [out, source]) => {
  findMax(queue, { out }, source);
};

export const argmax: Kernel<'argmax'> = (queue, [indices, source]) => {
  findMax(queue, { indices }, source);
};

export function cumsum(queue: ComputeQueue, [out, source]: readonly [View, View]): void {
  const cut = chunksOf(source, 1);
  const totals = cut.shape[1] > 1 ? queue.scratch(totalOf(source.dtype), cut.shape) : undefined;
  if (totals) {
    sumChunks(queue, cut, totals);
    cumsum(queue, [totals, totals]);
  }
  queueChunks(queue, cut, { file: 'reduce/cumsum', operands: { out, source, totals } });
}
