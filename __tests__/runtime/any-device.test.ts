import {
  cuda,
  DeviceUnavailableError,
  emptyCache,
  listDevices,
  memoryStats,
  synchronize,
  warmUp,
  zeros,
} from 'module-device';
import { describeEachDevice, useSimulation, WEBGPU_DEVICES } from '../support/devices';

const BYTES = 2 ** 22;

describeEachDevice('the functions for any device', (device) => {
  test('count memory, and give the cache back', async () => {
    await warmUp(device);
    emptyCache(device);
    const before = memoryStats(device);

    const block = zeros([BYTES], { dtype: 'uint8', device });
    synchronize(device);
    expect(memoryStats(device).allocated).toBe(before.allocated + BYTES);

    block.dispose();
    emptyCache();
    const after = memoryStats(device);
    expect(after.allocated).toBe(before.allocated);
    expect(after.reserved).toBeLessThan(before.reserved + BYTES);
    expect(after.peakAllocated).toBeGreaterThanOrEqual(before.allocated + BYTES);
  });
});

describe('with two GPUs', () => {
  useSimulation({ devices: 2 });

  test('all are listed, and emptying one leaves the other', () => {
    expect(listDevices().map(String)).toEqual(['cpu', 'cuda:0', 'cuda:1', ...WEBGPU_DEVICES]);
    for (const device of [0, 1]) zeros([BYTES], { device }).dispose();
    emptyCache('cuda:1');
    expect(cuda.memoryReserved(0)).toBeGreaterThan(0);
    expect(cuda.memoryReserved(1)).toBe(0);
  });

  test('a device that is not there is refused', async () => {
    expect(() => memoryStats('cuda:2')).toThrow(DeviceUnavailableError);
    expect(() => synchronize('tpu')).toThrow(/'tpu' is not a device/);
    await expect(warmUp('cuda:99')).rejects.toThrow(DeviceUnavailableError);
  });
});

test('meta holds nothing and has nothing to wait for', () => {
  zeros([BYTES], { device: 'meta' });
  synchronize('meta');
  emptyCache('meta');
  expect(memoryStats('meta')).toEqual({ allocated: 0, reserved: 0, peakAllocated: 0 });
});
