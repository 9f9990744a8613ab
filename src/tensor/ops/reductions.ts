/** Operations that reduce one dimension, or all of them, to a single value. */
import { checkBoolean, checkOptions } from '../../core/checks';
import { isFloat } from '../../core/dtype';
import { numelOf, showShape, type Shape } from '../../core/shape';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { add, cast, compare, div, mul, reduce, reduceAll, reshaped, scatter } from './kernels';
import type { Reduction } from './kernels';
import { checkComputes, checkFloats } from './promotion';
import { broadcastTo, checkDim, splitAround, swapDims } from './shapes';

/** The options of `sum`, `mean`, `max` and `argmax`. */
export interface ReduceOptions {
  /** Whether the reduced dimension stays, with size 1. */
  keepDim?: boolean;
}

const OPTIONS = ['keepDim'];

/** Every element that is the maximum gets an equal share. Any NaN is the maximum. */
function shareAmongMaxima(x: View, maximum: View, gradient: View): View {
  const isMaximum = cast(add(compare('eq', x, maximum), compare('ne', x, x)), 'float32');
  return mul(isMaximum, div(cast(gradient, 'float32'), reduceAll('sum', isMaximum)));
}

/** Along a dimension, only the first maximum gets the gradient. */
function sendToPositions(shape: Shape, dim: number, positions: View, gradient: View): View {
  const [outer, length, inner] = splitAround(shape, dim);
  const count = outer * inner;
  const rows = scatter(reshaped(gradient, [count, 1, 1]), positions.with([count, 1]), length);
  return reshaped(swapDims(rows.with([outer, inner, length]), 1, 2), shape);
}

export function reduction(
  name: Reduction,
  x: View,
  dim: number | undefined,
  options: ReduceOptions | undefined,
  tape?: Tape,
): View {
  const start = dim === undefined ? 0 : checkDim(name, dim, x.shape);
  const end = dim === undefined ? x.shape.length : start + 1;
  checkOptions(name, options, OPTIONS);
  const keepDim = checkBoolean(name, 'keepDim', options?.keepDim ?? false);
  (name === 'mean' ? checkFloats : checkComputes)(name, x.dtype);

  const length = numelOf(x.shape.slice(start, end));
  if (length === 0 && (name === 'max' || name === 'argmax')) {
    throw new RangeError(
      `${name}: the shape ${showShape(x.shape)} has no elements to choose from. ` +
        'Reduce a dimension that is not empty.',
    );
  }

  const kept = reduce(name, x, start, end);
  if (tape && isFloat(kept.dtype)) {
    const repeated = (g: View) => broadcastTo(reshaped(g, kept.shape), x.shape);
    if (name === 'sum') {
      tape.define(0, [], repeated);
    } else if (name === 'mean') {
      tape.define(0, [], (g) => repeated(div(g, length)));
    } else if (dim === undefined) {
      tape.define(0, [x, kept], (g) => shareAmongMaxima(x, kept, g));
    } else {
      const positions = reduce('argmax', x, start);
      tape.define(0, [positions], (g) => sendToPositions(x.shape, start, positions, g));
    }
  }
  return keepDim ? kept : kept.with(x.shape.toSpliced(start, end - start));
}
