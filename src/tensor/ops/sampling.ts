/** `multinomial`, from the random stream that every device shares. It reads nothing back. */
import { checkBoolean, checkInteger, checkOptions } from '../../core/checks';
import { showShape } from '../../core/shape';
import { launch } from '../../runtime/launch';
import { drawRandom } from '../../runtime/random';
import type { View } from '../../runtime/view';
import { add, cast, combine, div, gather, map, mul, reduce, reshaped, sub } from './kernels';
import { pad } from './padding';
import { checkFloats } from './promotion';
import { broadcastTo } from './shapes';
import { argsort } from './sorting';

/** The options of `multinomial`. */
export interface MultinomialOptions {
  /** Whether an index may be drawn more than once. */
  replacement?: boolean;
}

/** Half the step between uniform numbers. It stands for 0, whose logarithm is not finite. */
const TINY = 2 ** -25;

/** With replacement, how many weights each step of a draw chooses among. */
const GROUP_SIZE = 16;

/**
 * The Gumbel-top-k method, on `[rows, size]`: the indices of the largest `log(weight) + noise` are
 * distributed as draws without replacement. The noise is finite, so the score of a bad weight is
 * NaN or infinite, which is chosen first, and that of a zero is minus infinity, which is chosen only
 * when nothing else is left. Checking the chosen scores therefore checks every weight.
 */
function drawDistinct(weights: View, count: number): View {
  const [rows, size] = weights.shape;
  const uniform = drawRandom('uniform', weights.backend, 'float32', weights.shape);
  const exponential = map('neg', map('log', combine('maximum', uniform, TINY)));
  const scores = sub(map('log', weights), map('log', combine('maximum', exponential, TINY)));

  const indices = count === 1 ? reduce('argmax', scores, 1) : argsort(scores, 1, count, true);
  const chosen = gather(scores.with([rows, size, 1]), indices);
  launch('checkScores', [chosen.with([rows * count])]);
  return indices;
}

/** Draws a group of weights by their sums, and then one of the group. */
function drawRepeatedly(weights: View, count: number): View {
  const [rows, size] = weights.shape;
  const drawOneOfEach = (candidates: View) =>
    drawDistinct(reshaped(candidates, [rows * count, candidates.shape[2]]), 1).with([rows, count]);
  if (size <= GROUP_SIZE) {
    return drawOneOfEach(broadcastTo(reshaped(weights, [rows, 1, size]), [rows, count, size]));
  }

  const groupCount = Math.ceil(size / GROUP_SIZE);
  const padded = pad(weights, [0, groupCount * GROUP_SIZE - size], 0);
  const groups = padded.with([rows, groupCount, GROUP_SIZE]);
  const group = drawRepeatedly(reduce('sum', groups, 2).with([rows, groupCount]), count);
  return add(mul(group, GROUP_SIZE), drawOneOfEach(gather(groups, group)));
}

function drawWithReplacement(weights: View, count: number): View {
  // A sum could hide a negative weight, so one draw checks them all. Scaled, no sum overflows.
  drawDistinct(weights, 1);
  return drawRepeatedly(div(weights, reduce('max', weights, 1)), count);
}

export function multinomial(x: View, count: number, options: MultinomialOptions | undefined): View {
  checkFloats('multinomial', x.dtype);
  checkInteger('multinomial', 'the count', count, 1);
  checkOptions('multinomial', options, ['replacement']);
  const replacement = checkBoolean('multinomial', 'replacement', options?.replacement ?? false);

  const size = x.shape.at(-1) ?? 0;
  if (size === 0 || x.shape.length > 2) {
    throw new RangeError(
      `multinomial: the weights have the shape ${showShape(x.shape)}. ` +
        'Pass [categories] or [rows, categories], with at least one category.',
    );
  }
  if (count > size && !replacement) {
    throw new RangeError(
      `multinomial: cannot draw ${count} different indices from ${size} categories. ` +
        'Draw fewer, or pass { replacement: true }.',
    );
  }
  const weights = reshaped(cast(x, 'float32'), [x.numel / size, size]);
  const draw = replacement ? drawWithReplacement : drawDistinct;
  return draw(weights, count).with(x.shape.with(-1, count));
}
