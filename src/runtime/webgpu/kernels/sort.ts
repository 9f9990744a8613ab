/** A merge sort of each row. shaders/sort/entries.wgsl explains it. */
import type { Kernel } from '../compute';
import { queuePass, valuesOf } from './pass';
import { copy } from './pointwise';

/** A power of two. */
const FIRST_RUN_LENGTH = 16;

/** The key's two, and then the column. */
const ENTRY_WORDS = 3;

export const argsort: Kernel<'argsort'> = (queue, [out, source], [descending]) => {
  if (out.numel === 0) return;
  const [rows, columns] = source.shape;
  const sizes = { count: source.numel, columns, k: out.shape[1] };
  const allocate = () => queue.scratch('uint32', [rows, columns, ENTRY_WORDS]);

  let runs = allocate();
  let merged = columns > FIRST_RUN_LENGTH ? allocate() : runs;
  queuePass(queue, {
    file: 'sort/runs',
    words: { values: valuesOf(source.dtype) },
    operands: { out: runs, source },
    scalars: { ...sizes, runLength: FIRST_RUN_LENGTH, descending },
    threads: sizes.count,
  });
  for (let runLength = FIRST_RUN_LENGTH; runLength < columns; runLength *= 2) {
    queuePass(queue, {
      file: 'sort/merge',
      operands: { out: merged, source: runs },
      scalars: { ...sizes, runLength },
      threads: sizes.count,
    });
    [runs, merged] = [merged, runs];
  }
  copy(queue, [out, runs.with(out.shape, runs.strides.slice(0, 2), runs.offset + ENTRY_WORDS - 1)]);
};
