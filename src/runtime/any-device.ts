/** The public functions that work on a device of any kind. */
import type { MemoryStats } from '../core/memory-stats';
import { CPU, device, type Device, type DeviceLike } from '../core/device';
import { hostBackend } from './backend';
import { acceleratorBackends, allAccelerators, backendFor, providerOf } from './devices';
import { releaseUnusedMemory } from './out-of-memory';

/** `cpu`, then every accelerator that can be used. It never throws. */
export function listDevices(): Device[] {
  return [CPU, ...allAccelerators().map((backend) => backend.device)];
}

/** Waits for the work queued on a device, and throws any error that it met. */
export function synchronize(target: DeviceLike): void {
  backendFor(device(target)).synchronize();
}

/** Reclaims unreachable tensors, then gives back the cached memory of one device, or of all. */
export function emptyCache(target?: DeviceLike): void {
  releaseUnusedMemory(
    target === undefined ? [hostBackend, ...acceleratorBackends()] : [backendFor(device(target))],
  );
}

/** How much memory tensors take on a device. */
export function memoryStats(target: DeviceLike): MemoryStats {
  const { allocated, reserved, peakAllocated } = backendFor(device(target)).memoryStats();
  return { allocated, reserved, peakAllocated };
}

/**
 * Does off the main thread all that a device's first use would do on it: starting the driver,
 * and on CUDA compiling the kernels and loading libraries. It rejects if the device cannot be used.
 */
export async function warmUp(target: DeviceLike): Promise<void> {
  const parsed = device(target);
  await providerOf(parsed)?.warmUp?.();
  await backendFor(parsed).warmUp();
}
