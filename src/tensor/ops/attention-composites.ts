/** The kernels of a transformer's attention, written with simpler ones. See composites.ts. */
import { numelOf } from '../../core/shape';
import { launch, type Operands, type Scalars } from '../../runtime/launch';
import { withTemporaries } from '../../runtime/scope';
import { View } from '../../runtime/view';
import {
  add,
  choose,
  combine,
  compare,
  counting,
  div,
  LOWEST_FLOAT32,
  map,
  mul,
  reduce,
  reshaped,
  sub,
  widen,
} from './kernels';
import { matmul } from './matmul';
import { narrow, swapDims } from './shapes';

/** The composite holds about this many scores at a time, in each of its temporaries. */
const SCORES_AT_ONCE = 2 ** 20;

/**
 * From `[batch, keyHeads, group, queries, size]` to `[batch, keyHeads, group * queries, size]`, so
 * that one product serves all the heads that share a key.
 */
export function mergeGroup(x: View): View {
  const [batch, keyHeads, group, queries, size] = x.shape;
  return reshaped(x, [batch, keyHeads, group * queries, size]);
}

/** The product of grouped rows, as `mergeGroup` takes them, with one matrix for each key head. */
export function groupedProduct(rows: View, matrices: View): View {
  return matmul(mergeGroup(rows), matrices).with(rows.shape.with(4, matrices.shape[3]));
}

/** The softmax of the scores, in float32. A query that may look at no key gets zeros. */
export function attentionWeights(
  [query, key, mask, bias]: readonly [View, View, View | undefined, View | undefined],
  [scale, causal]: Scalars<'attention'>,
): View {
  let scores = groupedProduct(mul(widen(query), scale), swapDims(widen(key), 2, 3));
  const [queries, keys] = scores.shape.slice(3);
  if (keys === 0) return scores;

  if (bias) scores = add(scores, widen(bias));
  if (mask) scores = choose('float32', mask, scores, -Infinity);
  if (causal && queries > 1) {
    const lastVisible = counting(query, keys - queries, queries).with([queries, 1]);
    const visible = compare('le', counting(query, 0, keys), lastVisible);
    scores = choose('float32', visible, scores, -Infinity);
  }
  const largest = combine('maximum', reduce('max', scores, 4), LOWEST_FLOAT32);
  const powers = map('exp', sub(scores, largest));
  // The largest power is 1, unless all are 0.
  return div(powers, combine('maximum', reduce('sum', powers, 4), 1));
}

export function attention(
  [out, query, key, value, mask, bias]: Operands<'attention'>,
  scalars: Scalars<'attention'>,
): void {
  const [, causal] = scalars;
  const [queries, keys] = [query.shape[3], key.shape[2]];
  const step = Math.ceil(SCORES_AT_ONCE / (numelOf(query.shape.slice(0, 3)) * Math.max(keys, 1)));
  const [wideKey, wideValue] = [widen(key), widen(value)];

  for (let first = 0; first < queries; first += step) {
    const count = Math.min(step, queries - first);
    // Leaving out the keys that none of these queries sees lines the last of each up again.
    const seen = causal ? Math.max(keys - queries + first + count, 0) : keys;
    const rowsOf = (x: View) => narrow(x, 3, first, count);
    const keysOf = (x: View) => narrow(x, 2, 0, seen);
    const blockOf = (x: View | undefined) => x && narrow(rowsOf(x), 4, 0, seen);
    withTemporaries(() => {
      const block = [rowsOf(query), keysOf(wideKey), blockOf(mask), blockOf(bias)] as const;
      const weights = attentionWeights(block, scalars);
      launch('copy', [rowsOf(out), groupedProduct(weights, keysOf(wideValue))]);
    });
  }
}

/** The first and the second element of each pair that a rotary embedding turns. */
export function pairsOf(x: View, interleaved: boolean): [View, View] {
  const last = x.shape.length - 1;
  const pairs = x.shape[last] / 2;
  if (!interleaved) return [narrow(x, last, 0, pairs), narrow(x, last, pairs, pairs)];
  const everyOther = (start: number) => {
    const part = narrow(x, last, start, pairs);
    return part.with(part.shape, x.strides.with(last, 2 * x.strides[last]));
  };
  return [everyOther(0), everyOther(1)];
}

export function rotary(
  [out, input, cosines, sines]: Operands<'rotary'>,
  [interleaved]: Scalars<'rotary'>,
): void {
  const [first, second] = pairsOf(widen(input), interleaved !== 0);
  const [outFirst, outSecond] = pairsOf(out, interleaved !== 0);
  const [cos, sin] = [widen(cosines), widen(sines)];
  launch('copy', [outFirst, sub(mul(first, cos), mul(second, sin))]);
  launch('copy', [outSecond, add(mul(second, cos), mul(first, sin))]);
}
