/** The part of a tensor that is a handle: what it refers to, who holds it, and when it ends. */
import type { Device } from '../core/device';
import type { CommonDType } from '../core/dtype';
import { DisposedError } from '../core/errors';
import { showShape, type Shape } from '../core/shape';
import { weaken, type Weak } from '../runtime/weak';
import { isInScope, joinScope } from '../runtime/tidy-scope';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';

/** A module's field or an optimizer. While a tensor has one, `tidy` spares it. */
export interface Holder {
  /** The tensor's dotted path from the top of its model, if this holder gives it one. */
  path(): string | undefined;
  /** Frees what it keeps for training the tensor, which can no longer be trained. */
  dropState?(): void;
}

/** How a higher layer says that a tensor computes on another device than where it is stored. */
export interface Execution {
  readonly device: Device;
  /** The end of a `DeviceMismatchError` in which such a tensor takes part. */
  readonly remedy: string;
  /** Called before an operation reads the tensor. It throws if that cannot be done now. */
  checkOperand(operation: string, tensor: TensorHandle): void;
}

const UNCLONEABLE = Symbol('A Tensor, which is sent with toBytes() or shareTensors(),');

/** The lifetime and the properties of a `Tensor`. */
export abstract class TensorHandle {
  /**
   * `structuredClone` and `postMessage` refuse a symbol, and quote its description.
   * @internal
   */
  readonly uncloneable = UNCLONEABLE;
  /**
   * Stays readable after disposal, for messages. Operations use `view`.
   * @internal
   */
  lastView: View;
  /** @internal */
  holders: Holder[] | undefined = undefined;
  /** @internal */
  kept = false;
  /**
   * Set if it computes on another device than where it is stored.
   * @internal
   */
  execution: Execution | undefined = undefined;
  /**
   * The parameter or buffer that this is a view of, for messages. It is weak, so that a view which
   * stayed behind in a move does not hold the new storage.
   * @internal
   */
  origin: Weak<TensorHandle> | undefined = undefined;
  private weakSelf: Weak<TensorHandle> | undefined = undefined;
  private released = false;

  /** @internal */
  constructor(view: View) {
    if (!(view instanceof View)) {
      throw new TypeError('Tensor has no public constructor. Use tensor(), zeros() or the like.');
    }
    this.lastView = view;
    view.storage.addHandle(this);
    if (isInScope()) joinScope(this);
    else view.storage.escapeScope();
  }

  /** The size of each dimension. */
  get shape(): Shape {
    return this.view.shape.slice();
  }

  /** It may be any `AnyDType`: cast it to that to compare it with one of the rarer five. */
  get dtype(): CommonDType {
    return this.view.dtype as CommonDType;
  }

  /** Where the elements are stored. */
  get device(): Device {
    return this.view.backend.device;
  }

  /** The number of elements. */
  get numel(): number {
    return this.view.numel;
  }

  /** The size of the elements, in bytes. */
  get nbytes(): number {
    return this.view.nbytes;
  }

  /** Releases this handle at once. Storage is freed with its last handle. */
  dispose(): void {
    if (this.released) return;
    this.released = true;
    const { storage, dtype, shape, strides } = this.lastView;
    // If the other holders are dropped undisposed, this handle must not keep the storage reachable.
    if (storage.isShared) {
      this.lastView = new View(Storage.allocate(storage.backend, 0), dtype, shape, strides);
    }
    storage.release();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  toString(): string {
    const { dtype, shape, backend } = this.lastView;
    const place = this.isDisposed ? 'disposed' : backend.device;
    return `${this.constructor.name}(${dtype}${showShape(shape)}, ${place})`;
  }

  /** @internal */
  get isDisposed(): boolean {
    return this.released || this.lastView.storage.backend.closed;
  }

  /** @internal */
  get view(): View {
    this.checkAlive();
    return this.lastView;
  }

  /** @internal */
  checkAlive(): void {
    if (this.isDisposed) throw this.disposedError();
  }

  /**
   * The dotted path by which a model knows this tensor. It is slow, and meant for errors.
   * @internal
   */
  path(): string | undefined {
    return this.holders?.map((holder) => holder.path()).find((path) => path !== undefined);
  }

  /** @internal */
  originOfViews(): Weak<TensorHandle> | undefined {
    return this.holders?.length ? (this.weakSelf ??= weaken<TensorHandle>(this)) : this.origin;
  }

  /**
   * Points this handle at other storage: how a move keeps a tensor's identity.
   * @internal
   */
  rebind(view: View): void {
    view.storage.retain();
    view.storage.escapeScope();
    this.lastView.storage.release();
    this.lastView = view;
  }

  /** @internal */
  isSpared(): boolean {
    return this.kept || (this.holders !== undefined && this.holders.length > 0);
  }

  private disposedError(): DisposedError {
    const { dtype, shape, backend } = this.lastView;
    const subject = this.path() ?? `A ${dtype}${showShape(shape)} tensor on ${backend.device}`;
    return this.released
      ? new DisposedError(subject)
      : backend.closedError('move it to the CPU', subject);
  }
}
