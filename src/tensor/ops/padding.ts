/** `pad`, which adds a constant around a tensor or crops it. */
import { checkInteger, checkNumber, show } from '../../core/checks';
import { showShape, type Shape } from '../../core/shape';
import { launch } from '../../runtime/launch';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { filled } from './kernels';
import { checkOperandFits } from './promotion';
import { narrow } from './shapes';

/** What is added before and after one dimension. A negative amount crops. */
type Margins = readonly [before: number, after: number];

const opposite = (margins: readonly Margins[]) => margins.map(([a, b]): Margins => [-a, -b]);

/** The margins of each dimension, from PyTorch's list, which starts with the last. */
function parseAmounts(amounts: unknown, shape: Shape): Margins[] {
  if (!Array.isArray(amounts)) {
    throw new TypeError(`pad: the amounts are an array such as [1, 1], not ${show(amounts)}.`);
  }
  if (amounts.length % 2 !== 0 || amounts.length > 2 * shape.length) {
    throw new RangeError(
      `pad: the amounts ${show(amounts)} do not suit the shape ${showShape(shape)}. Give two for ` +
        'each dimension to pad, before and after, starting with the last.',
    );
  }
  const given = Array.from(amounts, (amount) => checkInteger('pad', 'each amount', amount));
  return shape.map((size, dim) => {
    const [before = 0, after = 0] = given.slice(2 * (shape.length - 1 - dim));
    const cropped = -Math.min(before, 0) - Math.min(after, 0);
    if (cropped <= size) return [before, after];
    throw new RangeError(
      `pad: the amounts ${show(amounts)} crop ${cropped} from dimension ${dim} of the shape ` +
        `${showShape(shape)}. Crop at most ${size}.`,
    );
  });
}

/** Applies the margins that are negative. */
function crop(view: View, margins: readonly Margins[]): View {
  return margins.reduce((part, [before, after], dim) => {
    const start = Math.max(-before, 0);
    return narrow(part, dim, start, part.shape[dim] - start + Math.min(after, 0));
  }, view);
}

function withMargins(x: View, margins: readonly Margins[], value: number): View {
  const shape = margins.map(([before, after], dim) => before + x.shape[dim] + after);
  const result = filled(x, shape, value);
  launch('copy', [crop(result, opposite(margins)), crop(x, margins)]);
  return result;
}

export function pad(x: View, amounts: readonly number[], value: number, tape?: Tape): View {
  const margins = parseAmounts(amounts, x.shape);
  checkOperandFits('pad', checkNumber('pad', 'the value', value), x.dtype);
  tape?.define(0, [], (g) => withMargins(g, opposite(margins), 0));
  return withMargins(x, margins, value);
}
