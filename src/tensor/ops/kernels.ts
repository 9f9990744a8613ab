/**
 * The kernels as functions from views to new views. They broadcast, but check and record nothing,
 * and their inputs must have one dtype. Operations and their gradients are written with them.
 */
import { isFloat, type DType } from '../../core/dtype';
import type { BinaryKernel, UnaryKernel } from '../../core/kernel-table';
import { sameShape, type Shape } from '../../core/shape';
import { asDense, denseCopy, fill, launch, type Constant } from '../../runtime/launch';
import { View } from '../../runtime/view';
import { broadcastShapes, broadcastTo, splitAround, viewAs } from './shapes';

/** A view, or a number that stands for a view full of it. */
export type Value = View | number;

export type Reduction = 'sum' | 'mean' | 'max' | 'argmax';

export type Comparison = 'eq' | 'ne' | 'lt' | 'le' | 'gt' | 'ge';

export const LOWEST_FLOAT32 = -(2 ** 128 - 2 ** 104);

const SCALAR: Shape = [];

export function shapeOf(value: Value): Shape {
  return typeof value === 'number' ? SCALAR : value.shape;
}

function asOperand(value: Value, shape: Shape, dtype: DType): View | Constant {
  return typeof value === 'number' ? { dtype, value } : broadcastTo(value, shape);
}

export function cast<T extends Value>(value: T, dtype: DType): T {
  return typeof value === 'number' || value.dtype === dtype
    ? value
    : (denseCopy(value, dtype) as T);
}

export const widen = (x: View) => cast(x, 'float32');

/** The same elements in another shape, copied only if they must be. */
export function reshaped(view: View, shape: Shape): View {
  return viewAs(view, shape) ?? denseCopy(view).with(shape);
}

/** A new view full of one number, on the device and in the dtype of `like`. */
export function filled(like: View, shape: Shape, value: number, dtype = like.dtype): View {
  const result = View.allocate(like.backend, dtype, shape);
  fill(result, value);
  return result;
}

/** The `count` whole numbers from `start` on, as int64 on the device of `like`. */
export function counting(like: View, start: number, count: number): View {
  const result = View.allocate(like.backend, 'int64', [count]);
  launch('arange', [result], [start]);
  return result;
}

/** Runs a row of addon/kernels/elementwise.h that has one input. */
export function map(kernel: UnaryKernel, x: View): View {
  const result = View.allocate(x.backend, x.dtype, x.shape);
  launch(kernel, [result, x]);
  return result;
}

/** Runs a row that has two inputs. */
export function combine(kernel: BinaryKernel, a: View, b: Value, resultDType = a.dtype): View {
  const shape = typeof b === 'number' ? a.shape : broadcastShapes(kernel, a.shape, b.shape);
  const result = View.allocate(a.backend, resultDType, shape);
  launch(kernel, [result, broadcastTo(a, shape), asOperand(b, shape, a.dtype)]);
  return result;
}

export const add = (a: View, b: Value): View => combine('add', a, b);
export const sub = (a: View, b: Value): View => combine('sub', a, b);
export const mul = (a: View, b: Value): View => combine('mul', a, b);
export const div = (a: View, b: Value): View => combine('div', a, b);
export const compare = (kernel: Comparison, a: View, b: Value): View =>
  combine(kernel, a, b, 'bool');

/** `a` where the condition holds, and `b` elsewhere. */
export function choose(dtype: DType, condition: View, a: Value, b: Value): View {
  const valuesShape = broadcastShapes('where', shapeOf(a), shapeOf(b));
  const shape = broadcastShapes('where', condition.shape, valuesShape);
  const result = View.allocate(condition.backend, dtype, shape);
  const mask = broadcastTo(condition, shape);
  launch('where', [result, mask, asOperand(a, shape, dtype), asOperand(b, shape, dtype)]);
  return result;
}

export const zeroWhere = (condition: View, x: View): View => choose(x.dtype, condition, 0, x);
export const zeroUnless = (condition: View, x: View): View => choose(x.dtype, condition, x, 0);

/** Reduces the dimensions from `start` up to `end`, and leaves them with size 1. */
export function reduce(kernel: Reduction, x: View, start: number, end = start + 1): View {
  const [outer, length, inner] = splitAround(x.shape, start, end);
  const counts = kernel === 'argmax' || (kernel === 'sum' && !isFloat(x.dtype));
  const result = View.allocate(x.backend, counts ? 'int64' : x.dtype, [outer, inner]);
  launch(kernel, [result, asDense(x).with([outer, length, inner])]);
  return result.with(x.shape.slice().fill(1, start, end));
}

/** Reduces every element, to a scalar. */
export function reduceAll(kernel: Reduction, x: View): View {
  return reduce(kernel, x, 0, x.shape.length).with(SCALAR);
}

/** Undoes broadcasting from `shape`, by adding up what it repeated. */
export function sumToShape(x: View, shape: Shape): View {
  if (sameShape(x.shape, shape)) return x;
  const lead = x.shape.length - shape.length;
  const isSummed = (dim: number) => dim < lead || shape[dim - lead] === 1;

  let total = x;
  for (let start = 0; start < x.shape.length; start++) {
    if (!isSummed(start) || total.shape[start] === 1) continue;
    let end = start + 1;
    while (end < x.shape.length && isSummed(end)) end++;
    total = reduce('sum', total, start, end);
  }
  return reshaped(total, shape);
}

/** `result[o, j, i] = source[o, index[o, j], i]`. */
export function gather(source: View, index: View): View {
  const result = View.allocate(source.backend, source.dtype, source.shape.with(1, index.shape[1]));
  launch('gather', [result, source, index]);
  return result;
}

/** The reverse of `gather`, in float32: adds each row to a result that has `size` of them. */
export function scatter(rows: View, index: View, size: number): View {
  const result = filled(rows, rows.shape.with(1, size), 0, 'float32');
  launch('scatterAdd', [result, cast(rows, 'float32'), index]);
  return result;
}
