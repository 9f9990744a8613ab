/** Operations that rearrange elements. They share their input's storage wherever they can. */
import { checkInteger, show } from '../../core/checks';
import { bytesOf, checkShape, MAX_RANK, numelOf, showShape, type Shape } from '../../core/shape';
import { asDense, denseCopy, launch } from '../../runtime/launch';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { filled, reshaped } from './kernels';
import { broadcastTo, checkDim, expandsTo, narrow, shapeError, swapDims } from './shapes';

/** As `checkShape`, where -1 stands for a size that is to be inferred. */
function checkInferredShape(operation: string, shape: unknown): number[] {
  if (!Array.isArray(shape) || shape.length > MAX_RANK) checkShape(operation, shape);
  const given = shape as unknown[];
  const sizes = new Array<number>(given.length);
  for (let dim = 0; dim < given.length; dim++) {
    // Adding 0 turns -0 into 0.
    sizes[dim] = checkInteger(operation, 'each size in the shape', given[dim], -1) + 0;
  }
  return sizes;
}

function reshapeTo(x: View, shape: Shape, tape: Tape | undefined): View {
  const original = x.shape;
  tape?.define(0, [], (g) => reshaped(g, original));
  return reshaped(x, shape);
}

export function reshape(x: View, wanted: Shape, tape?: Tape): View {
  const shape = checkInferredShape('reshape', wanted);
  const { numel } = x;
  const open = shape.indexOf(-1);
  if (open >= 0) shape[open] = Math.abs(numel / numelOf(shape));

  if (open >= 0 && (shape.includes(-1) || Number.isNaN(shape[open]))) {
    const advice = 'The size of a -1 is ambiguous beside another -1 or a 0: write it out.';
    throw shapeError('reshape', x.shape, wanted, advice);
  }
  if (numelOf(shape) !== numel || (open >= 0 && !Number.isInteger(shape[open]))) {
    throw shapeError('reshape', x.shape, wanted, `Use a shape of ${numel} elements.`);
  }
  if (numel === 0) bytesOf(shape, x.dtype);
  return reshapeTo(x, shape, tape);
}

export function unsqueeze(x: View, dim: number, tape?: Tape): View {
  const position = checkDim('unsqueeze', dim, x.shape, x.shape.length + 1);
  const shape = x.shape.toSpliced(position, 0, 1);
  return reshapeTo(x, shape.length > MAX_RANK ? checkShape('unsqueeze', shape) : shape, tape);
}

export function squeeze(x: View, dim: number | undefined, tape?: Tape): View {
  const only = dim === undefined ? undefined : checkDim('squeeze', dim, x.shape);
  const shape = x.shape.filter((size, each) => size !== 1 || each !== (only ?? each));
  return reshapeTo(x, shape, tape);
}

export function transpose(x: View, dimA: number, dimB: number, tape?: Tape): View {
  const a = checkDim('transpose', dimA, x.shape);
  const b = checkDim('transpose', dimB, x.shape);
  tape?.define(0, [], (g) => swapDims(g, a, b));
  return swapDims(x, a, b);
}

export function permuted(x: View, order: readonly number[]): View {
  const shape = order.map((dim) => x.shape[dim]);
  const strides = order.map((dim) => x.strides[dim]);
  return x.with(shape, strides);
}

export function permute(x: View, dims: readonly number[], tape?: Tape): View {
  if (!Array.isArray(dims)) {
    throw new TypeError(`permute: the order is an array such as [1, 0], not ${show(dims)}.`);
  }
  const order: number[] = [];
  for (const dim of dims) order.push(checkDim('permute', dim, x.shape));
  if (order.length !== x.shape.length || order.some((dim, at) => order.indexOf(dim) !== at)) {
    throw new RangeError(
      `permute: ${showShape(order)} is not an order of the dimensions of ${showShape(x.shape)}. ` +
        `Name each of the ${x.shape.length} once.`,
    );
  }
  if (tape) {
    const inverse = order.map((_, dim) => order.indexOf(dim));
    tape.define(0, [], (g) => permuted(g, inverse));
  }
  return permuted(x, order);
}

/** A bound of a slice, counted from the end if negative, and then clamped. */
function clampBound(name: string, bound: number, size: number): number {
  if (!Number.isInteger(bound) && bound !== Infinity && bound !== -Infinity) {
    checkInteger('slice', name, bound);
  }
  return Math.min(Math.max(bound < 0 ? bound + size : bound, 0), size);
}

interface Range {
  readonly start: number;
  readonly end: number;
  readonly step: number;
}

export function slice(x: View, dim: number, { start, end, step }: Range, tape?: Tape): View {
  const along = checkDim('slice', dim, x.shape);
  if (x.shape.length === 0) {
    throw new RangeError('slice: a scalar has no dimension to slice. Use unsqueeze(0) first.');
  }
  const first = clampBound('start', start, x.shape[along]);
  const span = Math.max(clampBound('end', end, x.shape[along]) - first, 0);
  const length = Math.ceil(span / checkInteger('slice', 'the step', step, 1));
  const select = (whole: View) => {
    const part = narrow(whole, along, first, length);
    if (step === 1 || length <= 1) return part;
    return part.with(part.shape, part.strides.with(along, part.strides[along] * step));
  };

  const { shape } = x;
  tape?.define(0, [], (g) => {
    const whole = filled(g, shape, 0);
    launch('copy', [select(whole), g]);
    return whole;
  });
  return select(x);
}

export function expand(x: View, wanted: Shape, tape?: Tape): View {
  const shape = checkInferredShape('expand', wanted);
  const lead = shape.length - x.shape.length;
  for (let dim = Math.max(lead, 0); dim < shape.length; dim++) {
    if (shape[dim] === -1) shape[dim] = x.shape[dim - lead];
  }
  if (shape.includes(-1) || !expandsTo(x.shape, shape)) {
    const advice = 'Only sizes of 1 can grow, and new dimensions go in front, with their sizes.';
    throw shapeError('expand', x.shape, wanted, advice);
  }
  bytesOf(shape, x.dtype);
  tape?.define(0, [], (g) => g);
  return broadcastTo(x, shape);
}

export function contiguous(x: View, tape?: Tape): View {
  tape?.define(0, [], (g) => g);
  return asDense(x);
}

export function clone(x: View, tape?: Tape): View {
  tape?.define(0, [], (g) => g);
  return denseCopy(x);
}
