/** Softmax and the norms: a reduction gives each row's statistics, and another pass applies them. */
import type { View } from '../../view';
import type { ComputeQueue } from '../compute';
import { float32Word } from './numbers';
import { queuePass } from './pass';
import { chunksOf, queueChunks } from './reductions';
import { snakeCase } from './source';

/** As in shaders/normalize/partial.wgsl. */
const STATISTICS = 3;

type Operands = readonly [out: View, source: View, weight?: View, bias?: View];

/** `terms` is `[rows, length, 1]`. Each is an element, or with `partials` the first of its own. */
function statisticsOf(queue: ComputeQueue, norm: string, terms: View, partials?: View): View {
  const cut = chunksOf(terms);
  const out = queue.scratch('float32', [...cut.shape, STATISTICS]);
  const operands = { out, source: partials ? undefined : terms, partials };
  queueChunks(queue, cut, { file: 'normalize/statistics', words: { norm }, operands });
  return cut.shape[1] === 1 ? out : statisticsOf(queue, norm, out.with(cut.shape), out);
}

export function normalization(name: 'softmax' | 'logSoftmax' | 'layerNorm' | 'rmsNorm') {
  const norm = snakeCase(name);
  return (queue: ComputeQueue, operands: Operands, scalars: readonly number[]): void => {
    const [out, source, weight, bias] = operands;
    if (out.numel === 0) return;
    const columns = out.shape[out.shape.length - 1];
    const statistics = statisticsOf(queue, norm, source.with([out.numel / columns, columns, 1]));
    queuePass(queue, {
      file: 'normalize/apply',
      words: { norm },
      operands: { out, source, statistics, weight, bias },
      batch: [out.numel],
      scalars: { columns, epsilon: float32Word(scalars.at(0) ?? 0) },
    });
  };
}
