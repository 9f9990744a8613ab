/** A strided window on a storage. A view is an immutable description, and holds nothing. */
import { sizeOf, type DType } from '../core/dtype';
import { bytesOf, denseStrides, numelOf, type Shape } from '../core/shape';
import { metaBackend, type Backend } from './backend';
import { allocateTemporary } from './scope';
import { Storage } from './storage';

export class View {
  constructor(
    readonly storage: Storage,
    readonly dtype: DType,
    readonly shape: Shape,
    /** In elements, as is the offset. Never negative; 0 repeats an element. */
    readonly strides: readonly number[] = denseStrides(shape),
    readonly offset = 0,
  ) {}

  /** Uninitialised and dense. Call it inside `withTemporaries`. */
  static allocate(backend: Backend, dtype: DType, shape: Shape): View {
    return new View(allocateTemporary(backend, bytesOf(shape, dtype)), dtype, shape);
  }

  get backend(): Backend {
    return this.storage.backend;
  }

  get numel(): number {
    return numelOf(this.shape);
  }

  get nbytes(): number {
    return this.numel * sizeOf(this.dtype);
  }

  /** The number of elements from the first that it touches to the last. */
  get span(): number {
    let span = 1;
    for (let dim = 0; dim < this.shape.length; dim++) {
      if (this.shape[dim] === 0) return 0;
      span += (this.shape[dim] - 1) * this.strides[dim];
    }
    return span;
  }

  /** Whether it is contiguous and row-major. */
  get isDense(): boolean {
    let expected = 1;
    for (let dim = this.shape.length - 1; dim >= 0; dim--) {
      if (this.shape[dim] !== 1 && this.strides[dim] !== expected) return this.numel === 0;
      expected *= this.shape[dim];
    }
    return true;
  }

  /** Whether several of its elements are one place in memory, as after `expand`. */
  get repeatsElements(): boolean {
    return this.shape.some((size, dim) => size > 1 && this.strides[dim] === 0);
  }

  /** What rests in a file is cast as it is read, so to cast it is only to name another dtype. */
  readAs(dtype: DType): View {
    if (dtype === this.dtype) return this;
    return new View(this.storage, dtype, this.shape, this.strides, this.offset);
  }

  /** The same shape and dtype on `meta`, with no values in memory or in a file. */
  withoutData(): View {
    return new View(Storage.allocate(metaBackend, this.nbytes), this.dtype, this.shape);
  }

  /** Another window on the same storage. */
  with(shape: Shape, strides?: readonly number[], offset = this.offset): View {
    return new View(this.storage, this.dtype, shape, strides, offset);
  }
}
