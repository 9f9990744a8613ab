/**
 * A block of memory that tensors share. It is freed as soon as its last holder lets go, or by a
 * sweep once it is unreachable.
 */
import type { DType } from '../core/dtype';
import type { BufferId } from '../native/types';
import { metaBackend, type Backend } from './backend';
import type { ScopeUsage } from './memory-pressure';
import { retryAfterFreeing } from './out-of-memory';
import { usageOfOpenScope } from './tidy-scope';
import { watch, watchLater } from './watching';

/** A file that values are read from. The layer that knows its format implements it. */
export interface SourceFile {
  /** A descriptor to read from, which the caller hands back to `close`. Throws as `verify` does. */
  open(): number;
  close(descriptor: number): void;
  /** Called after every read. Throws if the file is no longer the one that was first seen. */
  verify(): void;
  /** The error for a failed read. `errno` is 0 when the file ended early. */
  readFailure(errno: number): Error;
}

/** Consecutive elements in a file. */
export interface FileRegion {
  readonly source: SourceFile;
  /** The dtype in the file. It is cast on the way if the tensor's differs. */
  readonly dtype: DType;
  readonly byteOffset: number;
  /** Called when the storage's last holder lets go. It must not fail. */
  release?(): void;
}

/** How a higher layer follows the use of a storage. Throwing refuses a read or a write. */
export interface StorageObserver {
  beforeRead?(operation: string): void;
  /** Called before a write in place, and before any observer's `beforeWrite`. It changes nothing. */
  checkWrite?(): void;
  /** Called before a write in place, while the old values can still be copied. */
  beforeWrite?(): void;
  /** Called with each new tensor on the storage, before that tensor is fully constructed. */
  onHandle?(handle: object): void;
  /** Called when the last holder lets go. It must not fail. */
  onFree?(): void;
  /** Set if something that is not counted as a holder may see the values, as another thread may. */
  readonly holdsElsewhere?: boolean;
}

const NO_BUFFER = 0;

/** Bookkeeping is `#private`, so that a deep comparison of two tensors sees only which memory they use. */
export class Storage {
  readonly #backend: Backend;
  /** Rises with each write in place, so that a copy or a saved value can tell that it is stale. */
  version = 0;
  /** Replaced and never changed, so that an observer may leave while it is being called. */
  #observers: readonly StorageObserver[] | undefined = undefined;
  /** Whoever made the storage is its first holder. */
  #holders = 1;
  #externalWrites = 0;
  /** The `tidy` that it was allocated in, and that keeps it reachable. */
  #scope: ScopeUsage | undefined = undefined;

  private constructor(
    backend: Backend,
    /** It changes only in `reallocate`. */
    public buffer: BufferId,
    readonly nbytes: number,
    readonly file: FileRegion | undefined,
  ) {
    this.#backend = backend;
  }

  get backend(): Backend {
    return this.#backend;
  }

  /** With `exactFit`, the allocator takes no more from the driver than it must. */
  static allocate(backend: Backend, nbytes: number, exactFit = false): Storage {
    const storage = new Storage(backend, NO_BUFFER, nbytes, undefined);
    if (nbytes > 0 && backend !== metaBackend) storage.reallocate(exactFit);
    return storage;
  }

  /** Storage for a buffer that exists already. It takes the buffer over. */
  static adopt(backend: Backend, buffer: BufferId, nbytes: number): Storage {
    const storage = new Storage(backend, NO_BUFFER, nbytes, undefined);
    storage.#take(buffer);
    return storage;
  }

  /** Storage whose values are in a file. It counts as `meta`, but can be copied from. */
  static inFile(file: FileRegion, nbytes: number): Storage {
    return new Storage(metaBackend, NO_BUFFER, nbytes, file);
  }

  /** Whether there are elements whose values exist nowhere. */
  get lacksData(): boolean {
    return this.backend === metaBackend && !this.file && this.nbytes > 0;
  }

  /** Whether more than one handle, graph, operation or thread may hold it. */
  get isShared(): boolean {
    return this.#holders > 1 || this.#observers?.some((each) => each.holdsElsewhere) === true;
  }

  /** Whether its values may change at any time, with no call of `beginWrite`. */
  get isWrittenExternally(): boolean {
    return this.#externalWrites > 0;
  }

  get isFreed(): boolean {
    return this.#holders === 0;
  }

  /** Gives a freed storage new, uninitialised memory, so that its views serve again. The caller holds it. */
  reallocate(exactFit: boolean): void {
    const { backend, nbytes } = this;
    const isExact = exactFit || backend.exactFit;
    let buffer = backend.allocate(nbytes, isExact);
    if (buffer === NO_BUFFER) {
      const attempt = () => (buffer = backend.allocate(nbytes, isExact)) !== NO_BUFFER;
      if (!retryAfterFreeing(backend, attempt)) throw backend.outOfMemory(nbytes);
    }
    this.#take(buffer);
  }

  #take(buffer: BufferId): void {
    this.buffer = buffer;
    this.#holders = 1;
    this.#scope = usageOfOpenScope();
    this.backend.pressure.allocated(this.nbytes, this.#scope);
    if (this.#scope) watchLater(this);
    else watch(this);
  }

  observe(observer: StorageObserver): void {
    this.#observers = [...(this.#observers ?? []), observer];
  }

  unobserve(observer: StorageObserver): void {
    const others = this.#observers?.filter((each) => each !== observer);
    this.#observers = others?.length ? others : undefined;
  }

  /** Call it before every read. `operation` is for the message, should the read be refused. */
  beginRead(operation: string): void {
    if (!this.#observers) return;
    for (const observer of this.#observers) observer.beforeRead?.(operation);
  }

  /** Lets a write to several storages be refused before it has changed any. */
  checkWrite(): void {
    if (this.#observers) for (const observer of this.#observers) observer.checkWrite?.();
  }

  /** Call it before every write in place. */
  beginWrite(): void {
    this.checkWrite();
    if (this.#observers) for (const observer of this.#observers) observer.beforeWrite?.();
    this.version++;
  }

  /** After `beginWrite`, says that code outside the library may write until `endExternalWrite`. */
  beginExternalWrite(): void {
    this.#externalWrites++;
  }

  endExternalWrite(): void {
    this.#externalWrites--;
    this.version++;
  }

  /** As `retain`, for a new tensor. */
  addHandle(handle: object): void {
    this.#holders++;
    if (!this.#observers) return;
    for (const observer of this.#observers) observer.onHandle?.(handle);
  }

  /** Says that a holder outside its `tidy` has it, so that it may now become garbage. */
  escapeScope(): void {
    if (!this.#scope) return;
    this.backend.pressure.escaped(this.nbytes, this.#scope);
    this.#scope = undefined;
  }

  retain(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders > 0) return;
    this.file?.release?.();
    if (this.#observers) for (const observer of this.#observers) observer.onFree?.();
    if (this.buffer === NO_BUFFER) return;
    this.backend.free(this.buffer);
    if (!this.backend.closed) this.backend.pressure.freed(this.nbytes, this.#scope);
  }
}
