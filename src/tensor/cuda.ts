/** The `cuda` namespace: which GPUs there are, and how their memory stands. */
import { gpuDevice, type DeviceLike } from '../core/device';
import { DeviceUnavailableError } from '../core/errors';
import type { MemoryStats } from '../core/memory-stats';
import type { CudaBackend } from '../runtime/cuda-backend';
import { cudaDriver } from '../runtime/cuda-driver';
import { whyUnavailable } from '../runtime/devices';
import { releaseUnusedMemory } from '../runtime/out-of-memory';
import { loadKernel } from './custom-kernel';

/** What the driver says of a GPU. */
export interface DeviceProperties {
  name: string;
  /** In bytes. */
  totalMemory: number;
  /** With `minor`, the compute capability. */
  major: number;
  minor: number;
  multiProcessorCount: number;
}

function gpuFor(caller: string, spec: DeviceLike | undefined): CudaBackend {
  const gpu = gpuDevice(`cuda.${caller}`, spec);
  const reason = whyUnavailable(gpu);
  if (reason) throw new DeviceUnavailableError(gpu, reason);
  return cudaDriver().gpus[gpu.index ?? 0];
}

/** As in PyTorch, a program may log its GPU memory on a machine that has none. */
function statistic(caller: string, spec: DeviceLike | undefined, name: keyof MemoryStats): number {
  if (spec === undefined && cudaDriver().gpus.length === 0) return 0;
  return gpuFor(caller, spec).memoryStats()[name];
}

/** The GPUs of this machine. Where a function takes a device, it defaults to `cuda:0`. */
export const cuda = {
  /** Whether there is a GPU to use. It never throws. */
  isAvailable: (): boolean => cudaDriver().gpus.length > 0,

  /** Why there is no GPU to use and what to do about it, or `undefined` if there is one. */
  unavailableReason: (): string | undefined => cudaDriver().unavailableReason,

  /** The number of GPUs, which is 0 without a driver. */
  deviceCount: (): number => cudaDriver().gpus.length,

  /** A GPU's name, memory and compute capability. */
  getDeviceProperties: (device?: DeviceLike): DeviceProperties => {
    const { properties } = gpuFor('getDeviceProperties', device);
    const { name, totalMemory, major, minor, multiProcessorCount } = properties;
    return { name, totalMemory, major, minor, multiProcessorCount };
  },

  /** Waits for the work queued on a GPU, and throws any error that it met. */
  synchronize: (device?: DeviceLike): void => gpuFor('synchronize', device).synchronize(),

  /** Reclaims unreachable tensors, then gives every GPU's cached memory back to the driver. */
  emptyCache: (): void => releaseUnusedMemory(cudaDriver().gpus),

  /** The bytes that tensors occupy. */
  memoryAllocated: (device?: DeviceLike): number =>
    statistic('memoryAllocated', device, 'allocated'),

  /** The bytes taken from the driver: those that tensors occupy, and the cache. */
  memoryReserved: (device?: DeviceLike): number => statistic('memoryReserved', device, 'reserved'),

  /** The highest that `memoryAllocated` has been since `resetPeakMemoryStats`. */
  maxMemoryAllocated: (device?: DeviceLike): number =>
    statistic('maxMemoryAllocated', device, 'peakAllocated'),

  /** Restarts `maxMemoryAllocated` from the present figure. */
  resetPeakMemoryStats: (device?: DeviceLike): void =>
    gpuFor('resetPeakMemoryStats', device).resetPeakMemory(),

  /** The driver's own count of free and total bytes, which includes other processes. */
  memGetInfo: (device?: DeviceLike): { free: number; total: number } =>
    gpuFor('memGetInfo', device).memoryInfo(),

  /** Compiles the kernel `name` from the text of a PTX module, to be launched on tensors. */
  loadKernel,
};
