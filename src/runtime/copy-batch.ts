/**
 * Stages copies of many views on other devices or in other dtypes, as one batch. Views that share a
 * storage share its copy. It changes no tensor: its user takes the new views, then releases it.
 */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { sizeOf, type DType } from '../core/dtype';
import { metaBackend, type Backend } from './backend';
import {
  AWAIT_TRANSFERS,
  copyPieces,
  copyPiecesAsync,
  startPieces,
  type Piece,
  type Place,
  type TransferOptions,
} from './copy';
import { Extent } from './extent';
import { launch } from './launch';
import { allocateAll, type BatchMember } from './out-of-memory';
import { Storage } from './storage';
import { View } from './view';

/** The longest that allocating may hold the event loop before it yields. */
const TIME_SLICE_MS = 4;
const MANY_COPIES = 1000;

/** A view, and where its copy should be. */
export interface CopyRequest {
  readonly view: View;
  readonly backend: Backend;
  readonly dtype: DType;
}

/** The part of one storage that its requests cover, bound for one device and dtype. */
class StorageCopy extends Extent implements BatchMember {
  target: Storage | undefined;
  /** The source's version when it was last copied. */
  copiedVersion = -1;
  /** Another copy of the same storage, for another device or dtype. */
  sibling: StorageCopy | undefined;

  constructor(readonly request: CopyRequest) {
    super(request.view);
  }

  get backend(): Backend {
    return this.request.backend;
  }

  get source(): Storage {
    return this.request.view.storage;
  }

  get nbytes(): number {
    return this.count * sizeOf(this.request.dtype);
  }

  serves(request: CopyRequest): boolean {
    return this.request.backend === request.backend && this.request.dtype === request.dtype;
  }

  allocate(exactFit: boolean): void {
    const { backend, source } = this;
    if (backend.closed) throw backend.closedError(AWAIT_TRANSFERS);
    if (source.backend.closed) throw source.backend.closedError(AWAIT_TRANSFERS);
    this.target ??= Storage.allocate(backend, this.nbytes, exactFit);
  }

  deallocate(): void {
    this.target?.release();
    this.target = undefined;
    this.copiedVersion = -1;
  }

  viewOf({ shape, strides, offset, span }: View): View {
    if (!this.target) throw new Error('This view has not been copied.');
    return new View(
      this.target,
      this.request.dtype,
      shape,
      strides,
      span === 0 ? 0 : offset - this.start,
    );
  }

  release(): void {
    this.source.release();
    this.target?.release();
  }
}

function isSameRequest(first: CopyRequest, second: CopyRequest): boolean {
  return (
    first.view === second.view && first.backend === second.backend && first.dtype === second.dtype
  );
}

export class CopyBatch {
  /** Whether to take no more from the driver than is needed, since little memory is left. */
  exactFit = false;
  private copies: StorageCopy[] = [];
  private copiesBySource = new Map<Storage, StorageCopy>();
  private requests: readonly CopyRequest[] = [];
  /** For each request, the copy that serves it. */
  private serving: readonly StorageCopy[] = [];

  constructor(requests: readonly CopyRequest[]) {
    this.replaceRequests(requests);
  }

  /** Plans for other requests, keeping what has been staged for those that are unchanged. */
  replaceRequests(requests: readonly CopyRequest[]): void {
    const isUnchanged =
      requests.length === this.requests.length &&
      requests.every((request, index) => isSameRequest(request, this.requests[index]));
    if (isUnchanged) return;

    const previous = this.copies;
    this.copies = [];
    this.copiesBySource = new Map();
    this.requests = requests;
    this.serving = requests.map((request) => {
      const copy = this.copyFor(request) ?? this.addCopy(request);
      copy.cover(request.view);
      return copy;
    });

    for (const old of previous) {
      const copy = requests.length > 0 ? this.copyFor(old.request) : undefined;
      if (copy?.start === old.start && copy.end === old.end) {
        copy.target = old.target;
        copy.copiedVersion = old.copiedVersion;
        old.target = undefined;
      }
      old.release();
    }
  }

  /** The bytes that the copies will take on each device. */
  bytesByBackend(): Map<Backend, number> {
    const totals = new Map<Backend, number>();
    for (const { request, nbytes } of this.copies) {
      const size = request.backend.allocationSize(nbytes);
      totals.set(request.backend, (totals.get(request.backend) ?? 0) + size);
    }
    return totals;
  }

  /** Throws if a device that it copies to has been closed. */
  checkTargetsAreOpen(): void {
    const closed = this.copies.find(({ backend }) => backend.closed);
    if (closed) throw closed.backend.closedError(AWAIT_TRANSFERS);
  }

  /** Copies whatever is not staged yet, or has been written to since it was. */
  run(options?: { nonBlocking: boolean }): void {
    this.allocate();
    copyPieces(this.pack(), options);
  }

  /** Starts the copies on another thread. Call the function that it returns before all else. */
  start(): () => void {
    this.allocate();
    const pieces = this.pack();
    const job = pieces.length > 0 ? startPieces(pieces) : undefined;
    return () => job?.wait();
  }

  /** Starts up the target devices off the main thread, which can take a second. */
  async initializeBackends(): Promise<void> {
    const backends = new Set(this.copies.map((copy) => copy.backend));
    await Promise.all(Array.from(backends, (backend) => backend.initialize()));
  }

  /** As `run`, without holding up the event loop. */
  async runAsync(options: TransferOptions): Promise<void> {
    await this.initializeBackends();

    // Planning so many copies has used up a slice already.
    if (this.copies.length > MANY_COPIES) await yieldToEventLoop();

    let sliceStart = performance.now();
    const steps = this.allocation();
    while (!steps.next().done) {
      options.signal?.throwIfAborted();
      if (performance.now() - sliceStart < TIME_SLICE_MS) continue;
      await yieldToEventLoop();
      sliceStart = performance.now();
    }
    await copyPiecesAsync(this.pack(), options);
  }

  /** The finished copy of a request's view. Retain its storage to keep it past `release`. */
  viewFor(request: CopyRequest): View {
    const copy = this.copyFor(request);
    if (!copy) throw new Error('This view was not requested.');
    return copy.viewOf(request.view);
  }

  /** As `viewFor`, for the request at an index, with no search. */
  viewAt(index: number): View {
    return this.serving[index].viewOf(this.requests[index].view);
  }

  /** Lets go of the sources and the copies. Copies that nothing retained are freed. */
  release(): void {
    this.replaceRequests([]);
  }

  private copyFor(request: CopyRequest): StorageCopy | undefined {
    let copy = this.copiesBySource.get(request.view.storage);
    while (copy && !copy.serves(request)) copy = copy.sibling;
    return copy;
  }

  private addCopy(request: CopyRequest): StorageCopy {
    const copy = new StorageCopy(request);
    copy.source.retain();
    this.copies.push(copy);
    copy.sibling = this.copiesBySource.get(copy.source);
    this.copiesBySource.set(copy.source, copy);
    return copy;
  }

  /** Only before the first allocation: a collection cannot free any of the batch itself. */
  private relievePressure(): void {
    if (this.copies.some((copy) => copy.target)) return;
    for (const { request } of this.copies) {
      if (!request.backend.closed) request.backend.pressure.relieve();
    }
  }

  private allocation(): Generator<void> {
    this.relievePressure();
    return allocateAll(this.copies, this.exactFit);
  }

  private allocate(): void {
    const steps = this.allocation();
    while (!steps.next().done) continue;
  }

  /** Casts the allocated copies that stay on their accelerator, and lists what is left to copy. */
  private pack(): Piece[] {
    const pieces: Piece[] = [];
    for (const copy of this.copies) {
      const { source, target, count, request } = copy;
      if (!target || count === 0 || request.backend === metaBackend || source.lacksData) continue;
      if (copy.copiedVersion === source.version) continue;
      copy.copiedVersion = source.version;

      const from = { storage: source, dtype: request.view.dtype, offset: copy.start };
      const to = { storage: target, dtype: request.dtype, offset: 0 };
      if (source.backend === request.backend && source.backend.isAccelerator) {
        const flat = ({ storage, dtype, offset }: Place) =>
          new View(storage, dtype, [count], [1], offset);
        launch('copy', [flat(to), flat(from)]);
      } else {
        pieces.push({ from, to, count });
      }
    }
    return pieces;
  }
}
