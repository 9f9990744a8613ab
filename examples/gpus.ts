/** Lets an example run anywhere: on real GPUs if there are enough, and otherwise on simulated ones. */
import { cuda, type Size } from 'module-device';
import { simulateCuda } from 'module-device/testing';

/** Says which kind it is. Dispose the result to end a simulation. */
export function useGpus(devices: number, memory: Size | Size[] = '1GiB'): Disposable | undefined {
  if (cuda.deviceCount() >= devices) {
    console.error(`(Running on ${cuda.getDeviceProperties().name}.)`);
    return undefined;
  }
  const lack = cuda.isAvailable() ? `only ${cuda.deviceCount()} GPU` : 'no GPU';
  console.error(`(This machine has ${lack}, so the CUDA devices below are simulated.)`);
  return simulateCuda({ devices, memory });
}
