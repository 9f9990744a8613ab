/** Turns views back into JavaScript numbers and arrays. */
import type { DType } from '../core/dtype';
import type { Shape } from '../core/shape';
import { native } from '../native/addon';
import { hostBackend } from '../runtime/backend';
import { asDense } from '../runtime/launch';
import { withTemporaries } from '../runtime/scope';
import type { View } from '../runtime/view';
import type { TypedArray } from './host-data';
import { transferView } from './transfer';

/** A number, or arrays of them nested to any depth. */
export type NestedNumbers = number | NestedNumbers[];

const ARRAY_OF_DTYPE: Readonly<Record<DType, new (length: number) => TypedArray>> = {
  float32: Float32Array,
  float16: Float32Array,
  bfloat16: Float32Array,
  float64: Float64Array,
  int64: BigInt64Array,
  int32: Int32Array,
  int16: Int16Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
};

/** A copy of the elements in row-major order, from any device. Half types come as float32. */
export function readElements(caller: string, view: View): TypedArray {
  if (view.storage.lacksData) {
    throw new TypeError(`${caller}: a tensor on meta has no data. Load its values first.`);
  }
  const elements = new ARRAY_OF_DTYPE[view.dtype](view.numel);
  if (elements.length === 0) return elements;

  const dtype = elements instanceof Float32Array ? 'float32' : view.dtype;
  withTemporaries(() => {
    const canReadInPlace = view.isDense && view.dtype === dtype && !view.storage.file;
    const source = canReadInPlace ? view : asDense(transferView(view, hostBackend, dtype));
    const byteOffset = source.offset * elements.BYTES_PER_ELEMENT;
    source.backend.call(() => native().read(source.storage.buffer, byteOffset, elements));
  });
  return elements;
}

export function nest(elements: TypedArray, shape: Shape): NestedNumbers {
  let next = 0;
  const build = (dim: number): NestedNumbers =>
    dim === shape.length
      ? Number(elements[next++])
      : Array.from({ length: shape[dim] }, () => build(dim + 1));
  return build(0);
}
