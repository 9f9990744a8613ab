/** Lends a tensor's memory to other libraries. */
import { constants } from 'node:buffer';
import { checkBoolean, checkOptions } from '../core/checks';
import { sizeOf, type DType } from '../core/dtype';
import { DisposedError } from '../core/errors';
import { showBytes } from '../core/size';
import { hostBackend, metaBackend } from '../runtime/backend';
import { LentMemory } from '../runtime/lent-memory';
import type { View } from '../runtime/view';
import type { Differentiable } from './autograd/differentiable';
import { markOverwritten } from './autograd/overwrite';
import { ARRAY_OF_DTYPE, type ElementArray } from './host-data';

/** The options of `tensor.borrow`. */
export interface BorrowOptions {
  /** Whether the borrower will write. Without it, the library does not learn of a change. */
  write?: boolean;
}

/** A loan of a tensor's memory. That outlives a dispose or a move of the tensor, until this ends. */
export interface BorrowedMemory extends Disposable {
  /** The address of the first element, on the tensor's device. */
  readonly pointer: bigint;
  /**
   * The elements of a CPU tensor, and `undefined` on other devices. Halves come as their bits in a
   * `Uint16Array`, and float8 and bool in a `Uint8Array`.
   */
  readonly array: ElementArray | undefined;
  /** Ends the loan, and detaches the array. */
  dispose(): void;
}

/** The dtypes that JavaScript has no array for are lent as the integers of their size. */
const BITS_OF_DTYPE: Readonly<Partial<Record<DType, DType>>> = {
  float16: 'uint16',
  bfloat16: 'uint16',
  float8_e4m3fn: 'uint8',
  float8_e5m2: 'uint8',
};

class Loan implements BorrowedMemory {
  /** Dropped at the end, so that an ended loan keeps nothing reachable. */
  #open: { memory: LentMemory; written: Differentiable | undefined } | undefined;
  #array: ElementArray | undefined;
  readonly #dtype: DType;
  readonly #byteOffset: number;
  readonly #nbytes: number;
  readonly #isOnHost: boolean;

  constructor(view: View, written: Differentiable | undefined) {
    this.#dtype = BITS_OF_DTYPE[view.dtype] ?? view.dtype;
    this.#byteOffset = view.offset * sizeOf(view.dtype);
    this.#nbytes = view.nbytes;
    this.#isOnHost = view.backend === hostBackend;
    this.#open = { memory: new LentMemory(view.storage, written !== undefined), written };
    if (written) markOverwritten(written, 'borrow');
  }

  get pointer(): bigint {
    if (this.#open) return this.#open.memory.address(this.#byteOffset);
    throw new DisposedError('A loan', 'Use its pointer before it ends, or borrow() again.');
  }

  /** Made on first use, since V8 takes a large array as a reason to collect garbage. */
  get array(): ElementArray | undefined {
    if (!this.#isOnHost) return undefined;
    return (this.#array ??= new ARRAY_OF_DTYPE[this.#dtype](this.#lendBytes()));
  }

  dispose(): void {
    if (!this.#open) return;
    const { memory, written } = this.#open;
    this.#open = undefined;
    if (written) markOverwritten(written, 'borrow');
    memory.end();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #lendBytes(): ArrayBuffer {
    if (!this.#open) return new ArrayBuffer(0);
    if (this.#nbytes > constants.MAX_LENGTH) {
      throw new RangeError(
        `borrow: ${showBytes(this.#nbytes)} is too much for one array. Borrow a slice(), or use ` +
          'the pointer.',
      );
    }
    return this.#open.memory.bytes(this.#byteOffset, this.#nbytes);
  }
}

function whyNotLendable({ storage, backend, isDense }: View): string | undefined {
  if (storage.file) return "is offloaded to disk. Gather its model with to('cpu') first";
  if (backend === metaBackend) return 'is on meta and has no memory. Load its values first';
  if (!backend.hasPointers) {
    return `is on ${backend.device}, whose memory has no address. Borrow from its to('cpu')`;
  }
  return isDense ? undefined : 'is not contiguous. Borrow from its contiguous()';
}

export function borrowMemory(tensor: Differentiable, options?: BorrowOptions): BorrowedMemory {
  checkOptions('borrow', options, ['write']);
  const { write = false } = options ?? {};
  checkBoolean('borrow', 'write', write);
  const { view } = tensor;
  const reason = whyNotLendable(view);
  if (reason) throw new TypeError(`borrow: ${tensor.path() ?? 'this tensor'} ${reason}.`);

  view.storage.beginRead('borrow');
  view.backend.synchronize();
  if (write) view.storage.beginWrite();
  return new Loan(view, write ? tensor : undefined);
}
