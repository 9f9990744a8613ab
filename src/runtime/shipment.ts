/**
 * Stages copies of many views on other devices or in other dtypes, as one batch. Views that share a
 * storage share its copy. It changes no tensor: its user takes the new views, then releases it.
 */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { sizeOf, type DType } from '../core/dtype';
import { OutOfMemoryError } from '../core/errors';
import { addTo } from '../core/lists';
import { native } from '../native/addon';
import { metaBackend, simulationEnded, type Backend } from './backend';
import { copyPieces, copyPiecesAsync, startPieces, type Piece, type TransferOptions } from './copy';
import { launch } from './launch';
import { allocationSize, Storage } from './storage';
import { View } from './view';

/** The longest that allocating may hold the event loop before it yields. */
const TIME_SLICE_MS = 4;

/** A view, and where its copy should be. */
export interface Order {
  readonly view: View;
  readonly backend: Backend;
  readonly dtype: DType;
}

/** The part of one storage that its orders cover, bound for one device and dtype. */
class Crate {
  start = Infinity;
  end = 0;
  target: Storage | undefined;
  /** The source's version when it was last copied. */
  copiedVersion = -1;

  constructor(readonly order: Order) {}

  get source(): Storage {
    return this.order.view.storage;
  }

  get count(): number {
    return Math.max(0, this.end - this.start);
  }

  get nbytes(): number {
    return this.count * sizeOf(this.order.dtype);
  }

  serves(order: Order): boolean {
    return this.order.backend === order.backend && this.order.dtype === order.dtype;
  }

  cover({ offset, span }: View): void {
    if (span === 0) return;
    this.start = Math.min(this.start, offset);
    this.end = Math.max(this.end, offset + span);
  }

  allocate(tight: boolean): Storage {
    const { backend } = this.order;
    if (backend.closed || this.source.backend.closed) throw simulationEnded();
    return (this.target ??= Storage.allocate(backend, this.nbytes, tight));
  }

  unallocate(): void {
    this.target?.release();
    this.target = undefined;
    this.copiedVersion = -1;
  }

  release(): void {
    this.source.release();
    this.target?.release();
  }
}

export class Shipment {
  /** Whether to take no spare room on a GPU, because something else needs all that is left. */
  isTight = false;
  private crates: Crate[] = [];
  private cratesBySource = new Map<Storage, Crate[]>();

  constructor(orders: readonly Order[]) {
    this.replaceOrders(orders);
  }

  /** Plans for other orders, keeping what has been staged for those that are unchanged. */
  replaceOrders(orders: readonly Order[]): void {
    const previous = this.crates;
    this.crates = [];
    this.cratesBySource = new Map();
    for (const order of orders) (this.crateFor(order) ?? this.addCrate(order)).cover(order.view);

    for (const old of previous) {
      const crate = this.crateFor(old.order);
      if (crate?.start === old.start && crate.end === old.end) {
        crate.target = old.target;
        crate.copiedVersion = old.copiedVersion;
        old.target = undefined;
      }
      old.release();
    }
  }

  /** The bytes that the copies will take on each device. */
  bytesByBackend(): Map<Backend, number> {
    const totals = new Map<Backend, number>();
    for (const { order, nbytes } of this.crates) {
      const size = allocationSize(nbytes, order.backend.device);
      totals.set(order.backend, (totals.get(order.backend) ?? 0) + size);
    }
    return totals;
  }

  /** Copies whatever is not staged yet, or has been written to since it was. */
  deliver(): void {
    this.allocate();
    copyPieces(this.pack());
  }

  /** Starts delivering on another thread. Call the function that it returns before all else. */
  startDelivery(): () => void {
    this.allocate();
    const pieces = this.pack();
    const job = pieces.length > 0 ? startPieces(pieces) : undefined;
    return () => job?.wait();
  }

  /** As `deliver`, without holding up the event loop. */
  async deliverAsync(options: TransferOptions): Promise<void> {
    await Promise.all([...this.bytesByBackend().keys()].map(warmUp));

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

  /** The delivered copy of an order's view. Retain its storage to keep it past `release`. */
  viewFor(order: Order): View {
    const crate = this.crateFor(order);
    if (!crate?.target) throw new Error('This view has not been delivered.');
    const { shape, strides, offset, span } = order.view;
    const newOffset = span === 0 ? 0 : offset - crate.start;
    return new View(crate.target, order.dtype, shape, strides, newOffset);
  }

  /** Lets go of the sources and the copies. Copies that nothing retained are freed. */
  release(): void {
    this.replaceOrders([]);
  }

  private crateFor(order: Order): Crate | undefined {
    return this.cratesBySource.get(order.view.storage)?.find((crate) => crate.serves(order));
  }

  private addCrate(order: Order): Crate {
    const crate = new Crate(order);
    crate.source.retain();
    this.crates.push(crate);
    addTo(this.cratesBySource, crate.source, crate);
    return crate;
  }

  /** Only before the first allocation: a collection cannot free any of the batch itself. */
  private relievePressure(): void {
    if (this.crates.some((crate) => crate.target)) return;
    for (const { order } of this.crates) {
      if (!order.backend.closed) order.backend.pressure.relieve();
    }
  }

  /** Allocates the copies, pausing after each so that an asynchronous caller can yield. */
  private *allocation(): Generator<Storage> {
    this.relievePressure();
    try {
      for (const crate of this.crates) yield crate.allocate(this.isTight);
    } catch (error) {
      if (!(error instanceof OutOfMemoryError) || error.device.type !== 'cuda') throw error;
      // The spare room in the allocator's segments may be all that the batch lacks.
      const onFullGpu = this.crates.filter(({ order }) => order.backend.device === error.device);
      if (onFullGpu.length === 1) throw error;
      for (const crate of onFullGpu) crate.unallocate();
      native().emptyCache(onFullGpu[0].order.backend.id);
      for (const crate of this.crates) yield crate.allocate(true);
    }
  }

  private allocate(): void {
    const steps = this.allocation();
    while (!steps.next().done) continue;
  }

  /** Casts the allocated copies that stay on their GPU, and lists what is left to copy. */
  private pack(): Piece[] {
    const pieces: Piece[] = [];
    for (const crate of this.crates) {
      const { source, target, count, order } = crate;
      if (!target || count === 0 || order.backend === metaBackend) continue;
      if (crate.copiedVersion === source.version) continue;
      crate.copiedVersion = source.version;

      const from = new View(source, order.view.dtype, [count], [1], crate.start);
      const to = new View(target, order.dtype, [count], [1], 0);
      const staysOnGpu = source.backend === order.backend && order.backend.device.type === 'cuda';
      if (staysOnGpu) launch('copy', [to, from]);
      else pieces.push({ from, to, count });
    }
    return pieces;
  }
}

/** Makes a GPU's context off the main thread, since the first use of a GPU can take a second. */
export function warmUp(backend: Backend): Promise<void> {
  if (backend.device.type !== 'cuda' || backend.closed) return Promise.resolve();
  return new Promise((resolve) => native().warmUp(backend.id, resolve));
}
