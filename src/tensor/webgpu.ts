/** The `webgpu` namespace: whether there is an adapter, and what it is. */
import { checkArity } from '../core/arguments';
import { device } from '../core/device';
import { DeviceUnavailableError } from '../core/errors';
import { openWebGpu } from '../runtime/webgpu/provider';

/** What is known of the WebGPU adapter. */
export interface WebGpuProperties {
  name: string;
  /** Such as `'apple'`, `'amd'` or `'intel'`. */
  vendor: string;
  /** The driver's description of itself. */
  driver: string;
  /** Whether it runs on the CPU, as lavapipe and SwiftShader do. */
  isSoftware: boolean;
  /** The most that is allocated on it, in bytes. WebGPU does not tell a GPU's own figure. */
  totalMemory: number;
  /** The size of the largest tensor that it can hold, in bytes. */
  maxTensorBytes: number;
}

function unavailableReason(): string | undefined {
  const opened = openWebGpu();
  return typeof opened === 'string' ? opened : undefined;
}

function getDeviceProperties(): WebGpuProperties {
  checkArity('webgpu.getDeviceProperties', arguments, 0);
  const opened = openWebGpu();
  if (typeof opened === 'string') throw new DeviceUnavailableError(device('webgpu'), opened);
  const { adapter, totalMemory, largestTensor } = opened;
  const { name, vendor, driver, isSoftware } = adapter;
  return { name, vendor, driver, isSoftware, totalMemory, maxTensorBytes: largestTensor };
}

/** The machine's GPU through WebGPU, which is the device `webgpu:0`. The first call opens it. */
export const webgpu = {
  /** Whether there is an adapter, in hardware or in software. It never throws. */
  isAvailable: (): boolean => unavailableReason() === undefined,

  /** Why there is no adapter and what to do about it, or `undefined` if there is one. */
  unavailableReason,

  /** The adapter's name and memory, and whether it is software. */
  getDeviceProperties,
};
