/** The part of `doctor` that reports and tests the WebGPU adapter. */
import { device } from '../core/device';
import { webgpu, type WebGpuProperties } from '../tensor/webgpu';
import { selfTest, type Check } from './self-test';

export interface AdapterReport extends WebGpuProperties {
  device: string;
  checks: Check[];
}

export interface WebGpuReport {
  adapter?: AdapterReport;
  unavailableReason?: string;
}

export function examineWebGpu(): WebGpuReport {
  if (!webgpu.isAvailable()) return { unavailableReason: webgpu.unavailableReason() };
  const gpu = device('webgpu');
  const properties = webgpu.getDeviceProperties();
  const checks = selfTest(gpu, {
    imitation: properties.isSoftware ? 'a software adapter' : undefined,
    peers: [gpu],
    multiprocessors: 1,
  });
  return { adapter: { device: String(gpu), ...properties, checks } };
}
