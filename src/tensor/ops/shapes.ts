/** Dimensions and broadcasting, by PyTorch's rules. */
import { checkInteger } from '../../core/checks';
import { numelOf, sameShape, showShape, type Shape } from '../../core/shape';
import type { View } from '../../runtime/view';

/** A user's dimension, counted from 0. A scalar is taken to have one. */
export function checkDim(
  operation: string,
  dim: unknown,
  shape: Shape,
  rank = shape.length,
): number {
  const count = Math.max(rank, 1);
  const index = checkInteger(operation, 'the dimension', dim);
  if (index >= -count && index < count) return (index + count) % count;
  throw new RangeError(
    `${operation}: dimension ${index} is out of range for the shape ${showShape(shape)}. ` +
      `Use one from ${-count} to ${count - 1}.`,
  );
}

export function shapeError(operation: string, a: Shape, b: Shape, advice: string): RangeError {
  return new RangeError(
    `${operation}: the shapes ${showShape(a)} and ${showShape(b)} do not match. ${advice}`,
  );
}

/** The shape that both expand to, if there is one. */
export function commonShape(a: Shape, b: Shape): Shape | undefined {
  if (sameShape(a, b)) return a;
  if (a.length < b.length) return commonShape(b, a);

  const shape = a.slice();
  const lead = a.length - b.length;
  for (let dim = 0; dim < b.length; dim++) {
    if (shape[lead + dim] === 1) shape[lead + dim] = b[dim];
    else if (b[dim] !== 1 && b[dim] !== shape[lead + dim]) return undefined;
  }
  return shape;
}

const BROADCAST_RULE = 'Counting from the last, their sizes must be equal or 1.';

export function broadcastShapes(operation: string, a: Shape, b: Shape): Shape {
  const shape = commonShape(a, b);
  if (!shape) throw shapeError(operation, a, b, BROADCAST_RULE);
  return shape;
}

export function expandsTo(from: Shape, to: Shape): boolean {
  const shape = commonShape(from, to);
  return shape !== undefined && sameShape(shape, to);
}

/** A view that repeats its elements to fill a shape that it is known to expand to. */
export function broadcastTo(view: View, shape: Shape): View {
  if (sameShape(view.shape, shape)) return view;
  const lead = shape.length - view.shape.length;
  const strides = new Array<number>(shape.length);
  for (let dim = 0; dim < shape.length; dim++) {
    const isKept = dim >= lead && view.shape[dim - lead] === shape[dim];
    strides[dim] = isKept ? view.strides[dim - lead] : 0;
  }
  return view.with(shape, strides);
}

/** The sizes before, within and after the dimensions from `start` up to `end`. */
export function splitAround(
  shape: Shape,
  start: number,
  end = start + 1,
): [number, number, number] {
  return [
    numelOf(shape.slice(0, start)),
    numelOf(shape.slice(start, end)),
    numelOf(shape.slice(end)),
  ];
}

/** The same elements in another shape of as many, if strides can express that without a copy. */
export function viewAs(view: View, shape: Shape): View | undefined {
  if (view.isDense) return view.with(shape);

  // Each run of dimensions that is evenly spaced in memory can be cut up anew, but not joined.
  const strides = new Array<number>(shape.length).fill(1);
  let from = view.shape.length - 1;
  let runLeft = 1;
  let stride = 1;
  for (let dim = shape.length - 1; dim >= 0; dim--) {
    while (runLeft % shape[dim] !== 0) {
      const size = view.shape[from];
      if (runLeft === 1) stride = view.strides[from];
      else if (size !== 1 && view.strides[from] !== stride * runLeft) return undefined;
      runLeft *= size;
      from--;
    }
    strides[dim] = stride;
    stride *= shape[dim];
    runLeft /= shape[dim];
  }
  return view.with(shape, strides);
}

/** Exchanges two dimensions, which are known to exist. */
export function swapDims(view: View, a: number, b: number): View {
  if (a === b) return view;
  const shape = view.shape.slice();
  const strides = view.strides.slice();
  shape[a] = view.shape[b];
  shape[b] = view.shape[a];
  strides[a] = view.strides[b];
  strides[b] = view.strides[a];
  return view.with(shape, strides);
}

/** `length` entries of a dimension, which are known to exist. */
export function narrow(view: View, dim: number, start: number, length: number): View {
  // An empty view has no place of its own, and its offset must stay inside the storage.
  const skipped = length === 0 || view.numel === 0 ? 0 : start * view.strides[dim];
  return view.with(view.shape.with(dim, length), view.strides, view.offset + skipped);
}
