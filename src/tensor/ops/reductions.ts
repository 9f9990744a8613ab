/** Operations that reduce dimensions to a single value, and `cumsum`, which keeps each step. */
import { checkBoolean, checkOptions } from '../../core/checks';
import { isFloat } from '../../core/dtype';
import { numelOf, showShape, type Shape } from '../../core/shape';
import { asDense, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Pullback, Tape } from '../autograd/graph';
import {
  add,
  cast,
  compare,
  counting,
  div,
  gather,
  map,
  reduce,
  reduceAll,
  reshaped,
  scatter,
  sub,
  zeroUnless,
} from './kernels';
import type { Reduction } from './kernels';
import { checkComputes, checkFloats } from './promotion';
import { broadcastTo, checkDim, splitAround, swapDims } from './shapes';
import { permuted } from './views';

export type ReductionName = Reduction | 'min' | 'argmin';

/** One dimension, several, or with `undefined` all. */
export type Dims = number | readonly number[] | undefined;

/** The options of `sum`, `mean`, `max`, `min`, `argmax` and `argmin`. */
export interface ReduceOptions {
  /** Whether each reduced dimension stays, with size 1. */
  keepDim?: boolean;
}

const OPTIONS = ['keepDim'];

/** Each term of a sum gets the gradient, over the `divisor` that made the sum a mean. */
function sumBackward(shape: Shape, keptShape: Shape, divisor: number): Pullback {
  return (g) => broadcastTo(reshaped(divisor === 1 ? g : div(g, divisor), keptShape), shape);
}

/** Every element that is the maximum, or minimum, gets an equal share. Any NaN is that. */
function extremeOfAllBackward(x: View, extreme: View): Pullback {
  return (g) => {
    const isExtreme = add(compare('eq', x, extreme), compare('ne', x, x));
    const count = cast(reduceAll('sum', isExtreme), 'float32');
    return zeroUnless(isExtreme, div(cast(g, 'float32'), count));
  };
}

/** Along a dimension, only the first maximum or minimum gets the gradient. */
function extremeAlongBackward(shape: Shape, dim: number, positions: View): Pullback {
  const [outer, length, inner] = splitAround(shape, dim);
  const count = outer * inner;
  return (g) => {
    const rows = scatter(reshaped(g, [count, 1, 1]), positions.with([count, 1]), length);
    return reshaped(swapDims(rows.with([outer, inner, length]), 1, 2), shape);
  };
}

/** Turns the order of values round, and is its own inverse. The lowest integer has no negative. */
function reverseOrder(x: View): View {
  if (x.dtype === 'bool') return compare('eq', x, 0);
  return isFloat(x.dtype) ? map('neg', x) : sub(map('neg', x), 1);
}

/** As `reduce`. There is no kernel for a minimum: it is the maximum in the reverse order. */
function reduceRange(name: ReductionName, x: View, start: number, end: number): View {
  if (name === 'min') return reverseOrder(reduce('max', reverseOrder(x), start, end));
  if (name === 'argmin') return reduce('argmax', reverseOrder(x), start, end);
  return reduce(name, x, start, end);
}

/** Reduces dimensions that are listed in order. Those that lie apart are brought together first. */
function reduceDims(name: ReductionName, x: View, dims: readonly number[]): View {
  const start = dims.at(0) ?? 0;
  const end = start + dims.length;
  if (dims.every((dim) => dim < end)) return reduceRange(name, x, start, end);

  const others = [...x.shape.keys()].filter((dim) => !dims.includes(dim));
  const totals = reduceRange(
    name,
    permuted(x, [...others, ...dims]),
    others.length,
    x.shape.length,
  );
  return totals.with(x.shape.map((size, dim) => (dims.includes(dim) ? 1 : size)));
}

/** The dimensions to reduce, in order. As in PyTorch, an empty list stands for them all. */
function checkDims(name: ReductionName, given: unknown, shape: Shape): number[] {
  const isList = Array.isArray(given) && (name === 'sum' || name === 'mean');
  if (given === undefined || (isList && given.length === 0)) return [...shape.keys()];
  if (!isList) return [checkDim(name, given, shape)];

  const dims = Array.from(given, (dim) => checkDim(name, dim, shape)).sort((a, b) => a - b);
  const repeated = dims.find((dim, at) => dim === dims[at + 1]);
  if (repeated === undefined) return dims;
  throw new RangeError(
    `${name}: ${showShape(given as number[])} names dimension ${repeated} of the shape ` +
      `${showShape(shape)} twice. Name each once.`,
  );
}

export function reduction(
  name: ReductionName,
  x: View,
  dim: Dims,
  options: ReduceOptions | undefined,
  tape?: Tape,
): View {
  const dims = checkDims(name, dim, x.shape);
  checkOptions(name, options, OPTIONS);
  const keepDim = checkBoolean(name, 'keepDim', options?.keepDim ?? false);
  (name === 'mean' ? checkFloats : checkComputes)(name, x.dtype);

  const adds = name === 'sum' || name === 'mean';
  const length = numelOf(x.shape.filter((_, each) => dims.includes(each)));
  if (length === 0 && !adds) {
    throw new RangeError(
      `${name}: the shape ${showShape(x.shape)} has no elements to choose from. ` +
        'Reduce a dimension that is not empty.',
    );
  }

  const kept = reduceDims(name, x, dims);
  if (tape && isFloat(kept.dtype)) {
    if (adds) {
      tape.define(0, [], sumBackward(x.shape, kept.shape, name === 'mean' ? length : 1));
    } else if (dim === undefined) {
      tape.define(0, [x, kept], extremeOfAllBackward(x, kept));
    } else {
      const positions = reduceDims(name === 'max' ? 'argmax' : 'argmin', x, dims);
      tape.define(0, [positions], extremeAlongBackward(x.shape, dims[0], positions));
    }
  }
  return keepDim ? kept : kept.with(x.shape.filter((_, each) => !dims.includes(each)));
}

/** The running sums of `[outer, length, inner]` along its length. */
function runningSums(x: View): View {
  const result = View.allocate(x.backend, isFloat(x.dtype) ? x.dtype : 'int64', x.shape);
  launch('cumsum', [result, asDense(x)]);
  return result;
}

/** Running sums from the end. Subtracting from the total instead would lose the small terms. */
function cumsumBackward(shape: Shape, dim: number): Pullback {
  const [outer, length, inner] = splitAround(shape, dim);
  return (g) => {
    const backwards = broadcastTo(map('neg', counting(g, 1 - length, length)), [outer, length]);
    const reversed = gather(reshaped(g, [outer, length, inner]), backwards);
    return gather(runningSums(reversed), backwards).with(shape);
  };
}

export function cumsum(x: View, dim: number, tape?: Tape): View {
  checkComputes('cumsum', x.dtype);
  const along = checkDim('cumsum', dim, x.shape);
  tape?.define(0, [], cumsumBackward(x.shape, along));
  return runningSums(reshaped(x, splitAround(x.shape, along))).with(x.shape);
}
