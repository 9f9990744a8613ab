/** `clamp`, between numbers or tensors. */
import type { DType } from '../../core/dtype';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { comparison } from './elementwise';
import { add, cast, combine, mul, shapeOf, zeroUnless, type Value } from './kernels';
import { checkOperandFits, promote } from './promotion';
import { broadcastShapes } from './shapes';

/** As in PyTorch, tensors decide before scalar tensors, and those before numbers. */
function commonDType(operands: readonly Value[]): DType {
  const rankOf = (value: Value) => (typeof value === 'number' ? -1 : value.shape.length);
  const [first, ...rest] = operands.toSorted((a, b) => rankOf(b) - rankOf(a)) as [View, ...Value[]];
  return rest.reduce((dtype, each) => promote('clamp', first.readAs(dtype), each), first.dtype);
}

function limit(kernel: 'maximum' | 'minimum', x: View, bound: Value | undefined): View {
  if (bound === undefined) return x;
  checkOperandFits('clamp', bound, x.dtype);
  broadcastShapes('clamp', x.shape, shapeOf(bound));
  return combine(kernel, x, cast(bound, x.dtype));
}

/** As in PyTorch, an element that equals a bound keeps the gradient, and a NaN gets none. */
function differentiate(tape: Tape, x: View, min: Value | undefined, max: Value | undefined): void {
  const [low, high] = [min ?? -Infinity, max ?? Infinity];
  const define = (position: number, isChosen: () => View) =>
    tape.define(position, [x, low, high], (g) => zeroUnless(isChosen(), g));

  // Of bools, a product is "and" and a sum is "or".
  define(0, () => mul(comparison('ge', x, low), comparison('le', x, high)));
  if (typeof min === 'object') {
    define(1, () =>
      mul(comparison('lt', x, min), max === undefined ? 1 : comparison('lt', min, max)),
    );
  }
  if (typeof max === 'object') {
    define(2, () => add(comparison('gt', x, max), comparison('lt', max, low)));
  }
}

/** Where `min` is above `max`, the result is `max`. */
export function clamp(x: View, min: Value | undefined, max: Value | undefined, tape?: Tape): View {
  if (min === undefined && max === undefined) {
    throw new TypeError('clamp: there is no bound. Pass a minimum, a maximum or both.');
  }
  const dtype = commonDType([x, min, max].filter((value) => value !== undefined));
  const result = limit('minimum', limit('maximum', cast(x, dtype), min), max);
  if (tape) differentiate(tape, x, min, max);
  return result;
}
