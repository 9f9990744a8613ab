/** From the name of a device to its back end. Nothing here falls back to another device. */
import { checkInteger } from '../core/checks';
import { CPU, device, META, type Device } from '../core/device';
import { DeviceUnavailableError } from '../core/errors';
import { addon, native } from '../native/addon';
import { hostBackend, metaBackend, type Backend } from './backend';
import { cudaDriver, type Gpu } from './cuda-driver';

const MOST_THREADS = 1024;

/** Why a device cannot be used and what to do, or `undefined` if it can. */
export function whyUnavailable(target: Device): string | undefined {
  if (target.type === 'mps') return `There is no back end for Apple GPUs (mps). Use 'cpu'.`;
  if (target.index === undefined) return undefined;

  const { gpus, unavailableReason } = cudaDriver();
  if (unavailableReason) return unavailableReason;
  if (target.index < gpus.length) return undefined;
  return gpus.length === 1
    ? 'There is 1 CUDA device. Use cuda:0.'
    : `There are ${gpus.length} CUDA devices. Use cuda:0 to cuda:${gpus.length - 1}.`;
}

export function gpuFor(target: Device): Gpu {
  const reason = whyUnavailable(target);
  if (reason) throw new DeviceUnavailableError(target, reason);
  return cudaDriver().gpus[target.index ?? 0];
}

export function backendFor(target: Device): Backend {
  if (target === CPU) return hostBackend;
  if (target === META) return metaBackend;
  return gpuFor(target).backend;
}

/** The bytes that new tensors could take on a device: its free memory and our own cache. */
export function availableBytes(backend: Backend): number {
  const { free } = backend.memoryInfo();
  const { reserved, allocated } = native().memoryStats(backend.id);
  return free + reserved - allocated;
}

/** `cuda:0` if it is available, and otherwise `cpu`. */
export function bestDevice(): Device {
  return cudaDriver().gpus.length > 0 ? device(0) : CPU;
}

/** Sets how many threads the CPU back end computes with, for the whole process. */
export function setNumThreads(count: number): void {
  checkInteger('setNumThreads', 'the number of threads', count, 1);
  if (count > MOST_THREADS) {
    throw new RangeError(`setNumThreads: use at most ${MOST_THREADS} threads, not ${count}.`);
  }
  addon().setThreadCount(count);
}
