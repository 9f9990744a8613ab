/** The addon's interface. It checks every argument, so that no call can crash the process. */
import type { MemoryStats } from '../core/memory-stats';
import type { NativeGroup } from './group-types';
import type { NativeWebGpu, WebGpuQueue } from './webgpu-types';

/** A block of memory on one device. Positive, and reused once the block is freed. */
export type BufferId = number;

/** The host is 0. Each GPU gets a number of its own from `openCuda`, never reused. */
export type DeviceId = number;

export interface Addon {
  /** The names of the kernels. A kernel's position here is its number in `launch`. */
  readonly kernelNames: readonly string[];
  /** For each kernel, the dtypes in which a back end has it, as one bit for each dtype's code. */
  readonly cpuKernels: Readonly<Record<string, number>>;
  readonly cudaKernels: Readonly<Record<string, number>>;
  readonly webGpuQueue: WebGpuQueue;

  /**
   * Makes an independent set of buffers and devices, freed when it is collected or its thread
   * ends. `command` is where `launch` finds its arguments.
   */
  createRuntime(command: Float64Array): NativeRuntime;

  threadCount(): number;
  setThreadCount(count: number): void;
  instructionSets(): string[];
  useInstructionSet(name: string): void;

  /**
   * Locks an open file until it is closed, without waiting: false if another thread or process has
   * it, and undefined if its file system has no locks.
   */
  tryLockFile(descriptor: number): boolean | undefined;
  /** Replaces `to` in one step even while it is open. False if that is refused. */
  renameOverOpenFile(from: string, to: string): boolean;

  /**
   * A weak reference that, unlike `WeakRef`, does not hold its target to the end of the job. It
   * takes memory for as long as its target lives, so make one for each target and keep it.
   */
  weaken<T extends object>(target: T): Weak<T>;
  strengthen<T extends object>(reference: Weak<T>): T | undefined;
}

declare const weakTarget: unique symbol;

export interface Weak<T> {
  readonly [weakTarget]: T;
}

export interface NativeRuntime extends NativeSharing, NativeGroup, NativeWebGpu {
  /**
   * Uninitialised memory, or 0 if there is none even after releasing the device's cache. A GPU
   * takes spare room from the driver for later buffers. With `exactFit` it fills every gap first, and
   * takes only what makes best use of the driver's pages. That is slow, but lets a batch fill it.
   */
  allocate(device: DeviceId, bytes: number, exactFit?: boolean): BufferId;
  /** Safe while kernels or copies still use the buffer, and after its device was closed or lost. */
  free(buffer: BufferId): void;
  /**
   * As `free` for each. If that is much host memory, another thread gives it back, and `allocate`
   * and `memoryInfo` count it as free meanwhile.
   */
  freeBatch(buffers: Float64Array): void;
  /** As `free`, but the memory is given back on another thread, after which `done` is called. */
  freeInBackground(buffers: readonly BufferId[], done: () => void): void;
  /** Lets `sweep` free the buffer once `owner` has been collected. */
  watch(buffer: BufferId, owner: object): void;
  sweep(): void;

  /**
   * Page-locks a host buffer in place, so that `reader` copies from it with no staging, and says
   * whether that worked. It does not for a buffer under 64 KiB, if the driver refuses, or if the
   * process would have more than `limit` bytes pinned so. Freeing the buffer unpins it.
   */
  pin(buffer: BufferId, reader: DeviceId, limit: number): boolean;
  unpin(buffer: BufferId): void;

  /** Copies between a typed array and a buffer on any device, as `copy` with `nonBlocking`. */
  write(buffer: BufferId, byteOffset: number, source: ArrayBufferView): void;
  read(buffer: BufferId, byteOffset: number, target: ArrayBufferView): void;

  /**
   * Copies a batch after all the work that was launched before, and returns when it has arrived.
   * `pieces` holds nine numbers for each run of consecutive elements: their count, then the source
   * and the target, each as (0, buffer, byte offset, dtype) or (1, file descriptor, byte offset,
   * dtype). Where the dtypes differ, the host casts on the way. A file is never a target.
   *
   * With `nonBlocking`, up to 256 KiB from the host to one GPU is only queued behind its kernels.
   * The sources are free again on return, but a kernel's crash may still keep it from arriving.
   */
  copy(pieces: Float64Array, nonBlocking?: boolean): void;
  /** As `copy`, on another thread. Only a job with a `done` keeps the event loop alive. */
  startCopy(pieces: Float64Array, done?: () => void): CopyJob;

  /**
   * Runs, or on a GPU queues, the kernel described in `command`: the number of operands, the number
   * of scalars, the operands, then the scalars. An operand is one of
   * - a view: buffer, dtype, offset in elements, rank, sizes, strides (buffer 0 if it has no element)
   * - a constant: -1, dtype, value
   * - absent: -2
   */
  launch(device: DeviceId, kernel: number): void;
  /** Waits for the device. Like `read` and copies from it, it reports a kernel's bad index, once. */
  synchronize(device: DeviceId): void;

  memoryStats(device: DeviceId): MemoryStats;
  memoryInfo(device: DeviceId): { free: number; total: number };
  resetPeakMemory(device: DeviceId): void;
  emptyCache(device: DeviceId): void;

  /** Opens a driver library and lists its GPUs, without making a context on any. */
  openCuda(library: string, options: CudaOptions): NativeGpu[];
  /**
   * These three do slow work on another thread, and a failure shows only at the first use.
   * `startCuda` loads and initialises a driver for `openCuda`. `initialize` makes a GPU's context.
   * `warmUp` also pins its staging memory, compiles every kernel, and loads and tries cuBLAS.
   */
  startCuda(library: string, done: () => void): void;
  initialize(device: DeviceId, done: () => void): void;
  warmUp(device: DeviceId, done: () => void): void;
  /** For when the process exits: ends those at their next step, and waits up to 5 s for that. */
  stopWarmUps(): void;
  /** Stops a GPU's copies and returns all that it holds. Its buffers can then only be freed. */
  closeDevice(device: DeviceId): void;
  /** Whether matmul on a GPU goes through cuBLAS, and if not, why. It runs the first-use check. */
  blasStatus(device: DeviceId): { active: boolean; detail: string };

  /** Compiles a user's PTX for a GPU. The kernel lasts until that is closed. */
  loadKernel(device: DeviceId, ptx: string, name: string): number;
  /** Queues it. A parameter is its bytes, or a place in a buffer to pass the address of. */
  launchKernel(
    device: DeviceId,
    kernel: number,
    geometry: { grid: readonly number[]; block: readonly number[]; sharedBytes: number },
    parameters: readonly (Uint8Array | { buffer: BufferId; byteOffset: number })[],
  ): void;
}

/** Memory that outlives its buffer, because it is lent or because another runtime has it too. */
export interface NativeSharing {
  /**
   * A new buffer that only keeps this one's memory, even after its device was closed. While one that
   * `isWriting` lasts, no other runtime can open the memory; if one has it already, this gives 0.
   */
  hold(buffer: BufferId, isWriting: boolean): BufferId;
  addressOf(hold: BufferId): bigint;
  /** It does not keep the values, but no use of it can reach other memory, or any that is unmapped. */
  lendArray(hold: BufferId, byteOffset: number, length: number): { id: number; bytes: ArrayBuffer };
  detachArray(id: number): void;
  /** Gives back the addresses of the lent arrays that were collected, and counts the others. */
  pruneArrays(): number;

  /** Offers buffers to every runtime of the process, until it is revoked or this runtime ends. */
  issueTicket(name: string, buffers: readonly BufferId[], description: string): void;
  revokeTicket(name: string): void;
  /** Its description, or `undefined` if the process has no such ticket. */
  readTicket(name: string): string | undefined;
  /** A buffer on the memory of the ticket's buffer at `index`, after its issuer's queued work. */
  openShared(name: string, index: number, device: DeviceId): BufferId | SharingRefusal;
  isUsedElsewhere(buffer: BufferId): boolean;
}

export type SharingRefusal = 'spent' | 'being written' | 'other device';

export interface CopyJob {
  /** The bytes that have been written to their targets, counted in the targets' dtypes. */
  bytesDone(): number;
  /** Asks the job to stop soon. `wait` then throws, unless the job had already finished. */
  cancel(): void;
  /** Blocks until the job has ended and has let go of its buffers, then throws if it failed. */
  wait(): void;
}

export interface CudaOptions {
  /** `false` gives each buffer its own exact driver allocation, so that overruns can be seen. */
  cacheMemory: boolean;
  /** The cuBLAS libraries to try, in order. */
  blasLibraries: readonly string[];
  /** Called during a `launch` or `blasStatus`, at most once for each GPU. */
  warn(problem: BlasProblem, detail: string): void;
}

/**
 * - `missing`: a large product ran, and no library loads.
 * - `paused`: a call failed. The library is tried again after some products, and ever more rarely.
 * - `broken`: it gave a wrong result, or lacks a function.
 */
export type BlasProblem = 'missing' | 'paused' | 'broken';

export interface NativeGpu {
  id: DeviceId;
  name: string;
  totalMemory: number;
  major: number;
  minor: number;
  multiProcessorCount: number;
  /** As the driver gives it: 12000 is CUDA 12.0. */
  driverVersion: number;
  /** Whether its memory is the host's, as on a Jetson. */
  integrated: boolean;
}

/** What an error from the addon carries besides its message. Misuse has no `kind`. */
export type NativeFailure =
  /** The driver library, or a symbol in it, could not be loaded. */
  | { kind: 'library' }
  | { kind: 'cuda'; call: string; result: number; resultName: string; lost: boolean; log: string }
  | { kind: 'webgpu'; lost: boolean }
  /** Working memory, such as a kernel's scratch space or a pinned buffer, could not be had. */
  | { kind: 'memory'; device: DeviceId; bytes: number }
  | { kind: 'index'; index: number; size: number }
  /** Reading a piece failed. `errno` is 0 when the file ended early. */
  | { kind: 'file'; piece: number; errno: number }
  | { kind: 'cancelled' };
