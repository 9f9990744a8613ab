/**
 * A device that is open for use: its facts, its memory and its kernels. The addon holds the buffers
 * of every back end, so by default each method passes the call on to it. A kind of device overrides
 * what it does differently, and a `Provider` lists its devices.
 */
import { CPU, META, type Device } from '../core/device';
import { hasDType, type DType } from '../core/dtype';
import { DisposedError, OutOfMemoryError } from '../core/errors';
import type { KernelName } from '../core/kernel-table';
import type { MemoryStats } from '../core/memory-stats';
import { addon, native, nativeFailure } from '../native/addon';
import type { BufferId, DeviceId } from '../native/types';
import { freeBuffer } from './background-free';
import type { Operands } from './launch';
import { MemoryPressure } from './memory-pressure';

export interface BackendFacts {
  /** Whether the host reaches its memory only through copies, and its kernels run in a queue. */
  readonly isAccelerator: boolean;
  /** Every allocation is rounded up to a multiple of this many bytes. */
  readonly allocationGranule: number;
  /** Whether it allocates from the same RAM as the CPU, as an integrated GPU does. */
  readonly sharesHostMemory: boolean;
  /** Whether its memory has addresses that other libraries can use. The default is true. */
  readonly hasPointers?: boolean;
  /** Whether it is a driver that runs a GPU's programs on the CPU. The default is false. */
  readonly isSoftware?: boolean;
}

/** What made a device and may close it before the process ends. Errors name it. */
export interface DeviceOwner {
  /** Such as 'simulation'. */
  readonly name: string;
  /** Such as 'A simulated device'. */
  readonly deviceName: string;
}

const PROVIDER: DeviceOwner = { name: 'provider', deviceName: 'A closed device' };

export class Backend implements BackendFacts {
  readonly isAccelerator: boolean;
  readonly allocationGranule: number;
  readonly sharesHostMemory: boolean;
  readonly hasPointers: boolean;
  readonly isSoftware: boolean;

  /** Once set, its tensors count as disposed. */
  closed = false;
  /** While set, the allocator takes no more from the driver than each allocation needs. */
  exactFit = false;
  readonly pressure = new MemoryPressure(() => this.memoryStats().allocated);
  /** Called when memory runs out. Each frees what was held only for speed, such as a prefetch. */
  readonly oomCallbacks = new Set<() => void>();

  constructor(
    readonly device: Device,
    readonly id: DeviceId,
    facts: BackendFacts,
    readonly owner = PROVIDER,
  ) {
    this.isAccelerator = facts.isAccelerator;
    this.allocationGranule = facts.allocationGranule;
    this.sharesHostMemory = facts.sharesHostMemory;
    this.hasPointers = facts.hasPointers ?? true;
    this.isSoftware = facts.isSoftware ?? false;
  }

  /** Whether it has a kernel for a dtype. A fused operation that it lacks runs as a composite. */
  supports(kernel: KernelName, dtype: DType): boolean {
    return hasDType(addon().cpuKernels[kernel], dtype);
  }

  /** Queues a launch that the addon has validated, on a back end whose kernels it does not have. */
  dispatch?(kernel: KernelName, operands: Operands, scalars: readonly number[]): void;

  /** Does off the main thread what the first copy to it would do. Failures show at first use. */
  initialize(): Promise<void> {
    return Promise.resolve();
  }

  /** Does off the main thread all that a first use would do, such as compiling kernels. */
  warmUp(): Promise<void> {
    return this.initialize();
  }

  /** Uninitialised memory, or 0 if there is none even after releasing the allocator's cache. */
  allocate(bytes: number, exactFit: boolean): BufferId {
    try {
      return native().allocate(this.id, bytes, exactFit);
    } catch (error) {
      throw this.translate(error);
    }
  }

  free(buffer: BufferId): void {
    freeBuffer(buffer);
  }

  /** Keeps a host buffer ready to be copied to this device many times, if it has a way to. */
  pin(_hostBuffer: BufferId): void {}

  /** Undoes any device's `pin` of one of this back end's buffers. Freeing the buffer does too. */
  unpin(buffer: BufferId): void {
    native().unpin(buffer);
  }

  /** Copies from a buffer to a typed array, after the work that is queued. */
  read(buffer: BufferId, byteOffset: number, target: ArrayBufferView): void {
    this.call(() => native().read(buffer, byteOffset, target));
  }

  write(buffer: BufferId, byteOffset: number, source: ArrayBufferView): void {
    this.call(() => native().write(buffer, byteOffset, source));
  }

  /** Waits for the work that is queued, and throws any error that it met. */
  synchronize(): void {
    this.call(() => native().synchronize(this.id));
  }

  /** Gives the allocator's unused memory back to the driver or the system. */
  emptyCache(): void {
    this.call(() => native().emptyCache(this.id));
  }

  memoryStats(): MemoryStats {
    return native().memoryStats(this.id);
  }

  resetPeakMemory(): void {
    native().resetPeakMemory(this.id);
  }

  /** The driver's own figures, to which the allocator's cache is memory in use. */
  memoryInfo(): { free: number; total: number } {
    return this.call(() => native().memoryInfo(this.id));
  }

  /** The memory that an allocation of this many bytes takes. */
  allocationSize(bytes: number): number {
    return Math.ceil(bytes / this.allocationGranule) * this.allocationGranule;
  }

  /** The bytes that the allocator could still take from the driver. */
  freeBytes(): number {
    const { free, total } = this.memoryInfo();
    if (!this.isAccelerator || !this.sharesHostMemory) return free;

    // The driver counts the page cache as used, though the kernel drops it on demand.
    const reclaimable = this.systemFreeBytes();
    const ours = this.memoryStats().reserved + hostBackend.memoryStats().allocated;
    return Math.max(0, Math.min(Math.max(free, reclaimable), total - ours));
  }

  /** The RAM that is free or only caches files, on the machine that has this device. */
  protected systemFreeBytes(): number {
    return hostBackend.memoryInfo().free;
  }

  /** The bytes that new tensors could take: the free memory and the allocator's cache. */
  availableBytes(): number {
    const { reserved, allocated } = this.memoryStats();
    return this.freeBytes() + reserved - allocated;
  }

  /** Makes a call to the addon about this device, and gives any failure its public form. */
  call<T>(action: () => T): T {
    try {
      return action();
    } catch (error) {
      throw this.translate(error);
    }
  }

  /** The public form of an error from the addon. */
  translate(error: unknown): unknown {
    const failure = nativeFailure(error);
    switch (failure?.kind) {
      case 'memory':
        return (failure.device === this.id ? this : hostBackend).outOfMemory(failure.bytes);
      case 'index':
        return this.badIndex(failure.index, failure.size);
      default:
        return error;
    }
  }

  outOfMemory(requested: number): OutOfMemoryError {
    const { allocated, reserved } = this.memoryStats();
    const { free, total } = this.memoryInfo();
    const { device } = this;
    return new OutOfMemoryError({ device, requested, allocated, reserved, free, total });
  }

  /** The error for work that outlived the device. `advice` says what to do before it is closed. */
  closedError(advice: string, tensor?: string): DisposedError {
    const { name, deviceName } = this.owner;
    return tensor === undefined
      ? new DisposedError(deviceName, `${advice} before disposing it.`)
      : new DisposedError(tensor, `Its ${name} has ended: ${advice} before that.`);
  }

  private badIndex(index: number, size: number): RangeError {
    const when = this.isAccelerator ? `, in an earlier operation on ${this.device}` : '';
    // No dimension has this size: it is the report of the kernel `checkScores`.
    if (size === -1) return badWeights(index === 1, when);
    return new RangeError(
      `Index ${index} is out of range for a dimension of size ${size}${when}. ` +
        `Keep indices and labels at least 0 and below ${size}.`,
    );
  }
}

function badWeights(areTooFew: boolean, when: string): RangeError {
  return new RangeError(
    areTooFew
      ? `multinomial: a row had too few weights above 0${when}. ` +
          'Give each row at least one for each different index that is drawn.'
      : `multinomial: a weight was negative, infinite or NaN${when}. ` +
          'Pass probabilities, such as the softmax of finite logits.',
  );
}

export const hostBackend = new Backend(CPU, 0, {
  isAccelerator: false,
  allocationGranule: 1,
  sharesHostMemory: true,
});

/** It has no memory and runs nothing, so the addon never sees its id. */
class MetaBackend extends Backend {
  constructor() {
    super(META, -1, { isAccelerator: false, allocationGranule: 1, sharesHostMemory: false });
  }

  override supports(): boolean {
    return true;
  }

  override synchronize(): void {}

  override emptyCache(): void {}

  override memoryStats(): MemoryStats {
    return { allocated: 0, reserved: 0, peakAllocated: 0 };
  }
}

export const metaBackend: Backend = new MetaBackend();
