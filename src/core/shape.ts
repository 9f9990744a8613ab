/** Arithmetic on shapes and strides. */
import { checkInteger, show } from './checks';
import { sizeOf, type DType } from './dtype';

/** The size of each dimension. `[]` is a scalar. */
export type Shape = readonly number[];

/** As `kMaxRank` in addon/kernels/launch.h. */
export const MAX_RANK = 8;

export function numelOf(shape: Shape): number {
  let count = 1;
  for (const size of shape) count *= size;
  return count;
}

export function showShape(shape: Shape): string {
  return `[${shape.join(', ')}]`;
}

export function sameShape(a: Shape, b: Shape): boolean {
  if (a.length !== b.length) return false;
  for (let dim = 0; dim < a.length; dim++) {
    if (a[dim] !== b[dim]) return false;
  }
  return true;
}

/** The strides of a row-major tensor, in elements. */
export function denseStrides(shape: Shape): number[] {
  const strides = new Array<number>(shape.length);
  let stride = 1;
  for (let dim = shape.length - 1; dim >= 0; dim--) {
    strides[dim] = stride;
    stride *= shape[dim] || 1;
  }
  return strides;
}

/** A private copy of a user's shape, once it is known to be one. */
export function checkShape(caller: string, shape: unknown): Shape {
  if (!Array.isArray(shape)) {
    throw new TypeError(`${caller}: a shape is an array such as [2, 3], not ${show(shape)}.`);
  }
  if (shape.length > MAX_RANK) {
    throw new RangeError(
      `${caller}: a tensor has at most ${MAX_RANK} dimensions, not ${shape.length}. Merge some.`,
    );
  }
  return Array.from(shape, (size, dim) =>
    Math.abs(checkInteger(caller, `dimension ${dim} of the shape`, size, 0)),
  );
}

/** The bytes of a dense tensor. Throws where they, or its strides, are too large to count exactly. */
export function bytesOf(shape: Shape, dtype: DType): number {
  let extent = sizeOf(dtype);
  let isEmpty = false;
  for (const size of shape) {
    if (size === 0) isEmpty = true;
    else extent *= size;
  }
  if (extent > Number.MAX_SAFE_INTEGER) {
    throw new RangeError(
      `The size of a ${dtype} tensor of shape ${showShape(shape)} overflows 2^53 bytes. ` +
        'Use a smaller shape.',
    );
  }
  return isEmpty ? 0 : extent;
}
