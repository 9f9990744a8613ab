/** Scaled dot-product attention. Its kernel never holds all the scores, but its gradient does. */
import { isFloat } from '../../core/dtype';
import { sameShape, showShape, type Shape } from '../../core/shape';
import type { Operands, Scalars } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { attentionWeights, groupedProduct, mergeGroup } from './attention-composites';
import { launchFused } from './composites';
import { mul, reduce, reshaped, sub, widen } from './kernels';
import { matmul } from './matmul';
import { checkFloats, checkSameDType } from './promotion';
import { broadcastTo, expandsTo, shapeError, swapDims } from './shapes';

export const ATTENTION = 'scaledDotProductAttention';

export interface AttentionSettings {
  readonly causal: boolean;
  readonly scale: number | undefined;
}

function checkRank(role: string, { shape }: View): void {
  if (shape.length === 4) return;
  throw new RangeError(
    `${ATTENTION}: the ${role} has the shape ${showShape(shape)}. Give it four dimensions, ` +
      '[batch, heads, length, size], with reshape and transpose.',
  );
}

function checkOperands(query: View, key: View, value: View): void {
  checkFloats(ATTENTION, query.dtype);
  checkSameDType(ATTENTION, query, key);
  checkSameDType(ATTENTION, query, value);
  checkRank('query', query);
  checkRank('key', key);
  checkRank('value', value);

  if (query.shape[0] !== key.shape[0] || query.shape[3] !== key.shape[3]) {
    const advice = 'Give the query and the key the same batch and the same last size.';
    throw shapeError(ATTENTION, query.shape, key.shape, advice);
  }
  if (!sameShape(key.shape.slice(0, 3), value.shape.slice(0, 3))) {
    const advice = 'The key and the value may differ only in their last size.';
    throw shapeError(ATTENTION, key.shape, value.shape, advice);
  }
  const [heads, keyHeads] = [query.shape[1], key.shape[1]];
  if (heads !== keyHeads && heads % keyHeads !== 0) {
    throw new RangeError(
      `${ATTENTION}: the query's ${heads} heads cannot be shared out among the key's ${keyHeads}. ` +
        `Give the query a multiple of ${keyHeads}, in dimension 1 of [batch, heads, length, size].`,
    );
  }
}

/** The mask with an element for each score. */
function expandMask(mask: View, scores: Shape): View {
  if (isFloat(mask.dtype)) {
    checkFloats(ATTENTION, mask.dtype);
  } else if (mask.dtype !== 'bool') {
    throw new TypeError(
      `${ATTENTION}: the mask cannot be ${mask.dtype}. Use bool, true where a query may look, as ` +
        "to('bool') makes, or floats to add to the scores.",
    );
  }
  if (expandsTo(mask.shape, scores)) return broadcastTo(mask, scores);
  const advice =
    'Give the mask, which is the first, a shape that expands to [batch, heads, queries, keys].';
  throw shapeError(ATTENTION, mask.shape, scores, advice);
}

/** From `[batch, heads, rows, columns]` to `[batch, keyHeads, group, rows, columns]`. */
function grouped(x: View, keyHeads: number): View {
  const { shape, strides } = x;
  const group = keyHeads === 0 ? 1 : shape[1] / keyHeads;
  return x.with(
    [shape[0], keyHeads, group, shape[2], shape[3]],
    [strides[0], group * strides[1], strides[1], strides[2], strides[3]],
  );
}

/** The kernel keeps no weights, so the backward pass works them out again, once for all uses. */
function defineGradients(
  tape: Tape,
  [, query, key, value, mask, bias]: Operands<'attention'>,
  scalars: Scalars<'attention'>,
): void {
  const [scale] = scalars;
  const [batch, keyHeads, group, queries] = query.shape;
  const ungrouped = (x: View) => reshaped(x, [batch, keyHeads * group, queries, x.shape[4]]);
  /** Adds up what each key got from all the queries that look at it. */
  const perKey = (scores: View, rows: View) =>
    matmul(swapDims(mergeGroup(scores), 2, 3), mergeGroup(widen(rows)));

  let knownWeights: View | undefined;
  let knownGradient: View | undefined;
  const weights = () => (knownWeights ??= attentionWeights([query, key, mask, bias], scalars));
  const scoreGradient = (g: View) => {
    if (knownGradient) return knownGradient;
    const ofWeights = groupedProduct(grouped(widen(g), keyHeads), swapDims(widen(value), 2, 3));
    const mean = reduce('sum', mul(ofWeights, weights()), 4);
    return (knownGradient = mul(weights(), sub(ofWeights, mean)));
  };

  const reads = [query, key, value, mask, bias].filter((each) => each !== undefined);
  tape.define(0, reads, (g) => ungrouped(mul(groupedProduct(scoreGradient(g), widen(key)), scale)));
  tape.define(1, reads, (g) => mul(perKey(scoreGradient(g), query), scale));
  tape.define(2, reads, (g) => perKey(weights(), grouped(g, keyHeads)));
  if (bias) tape.define(3, reads, (g) => ungrouped(scoreGradient(g)));
}

/** Takes the query, the key, the value and perhaps a mask. */
export function attention(views: readonly View[], settings: AttentionSettings, tape?: Tape): View {
  const [query, key, value] = views;
  checkOperands(query, key, value);
  const [batch, heads, queries, size] = query.shape;
  const [, keyHeads, keys, valueSize] = value.shape;
  const given = views.at(3);
  const mask = given && grouped(expandMask(given, [batch, heads, queries, keys]), keyHeads);
  const isBool = mask?.dtype === 'bool';

  // A query's heads lie side by side, as in PyTorch, so that joining them again needs no copy.
  const joined = View.allocate(query.backend, query.dtype, [batch, queries, heads, valueSize]);
  const result = swapDims(joined, 1, 2);
  const operands = [
    grouped(result, keyHeads),
    grouped(query, keyHeads),
    key,
    value,
    isBool ? mask : undefined,
    isBool ? undefined : mask,
  ] as const;
  const scale = settings.scale ?? 1 / Math.sqrt(Math.max(size, 1));
  const scalars = [scale, Number(settings.causal)] as const;
  launchFused('attention', operands, scalars);
  if (tape) defineGradients(tape, operands, scalars);
  return result;
}
