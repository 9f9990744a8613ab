import { inspect } from 'node:util';
import { bestDevice, cuda, device, DeviceUnavailableError, zeros } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { parseSize, showBytes } from '../../src/core/size';
import { describeEachCudaGpu } from '../support/devices';

describe('device', () => {
  test.each(['cuda', 'cuda:0', ' CUDA:0 ', 0, -0, device('cuda')])('%p is cuda:0', (spec) => {
    expect(device(spec)).toBe(device('cuda:0'));
  });

  test('has a type, an index and a name', () => {
    expect(device('cuda:3')).toMatchObject({ type: 'cuda', index: 3 });
    expect(device('Meta')).toMatchObject({ type: 'meta', index: undefined });
    expect([String(device(3)), inspect(device(3))]).toEqual(['cuda:3', 'cuda:3']);
    expect(JSON.stringify([device('cpu')])).toBe('["cpu"]');
    expect(Object.isFrozen(device('cpu'))).toBe(true);
  });

  test.each([
    'gpu',
    'cuda:-1',
    'cuda:1x',
    'cuda:',
    'cuda:01',
    'cpu:0',
    '',
    '0',
    -1,
    0.5,
    NaN,
    null,
    {},
  ])('%p is refused with the valid forms', (spec) => {
    expect(() => device(spec as string)).toThrow(TypeError);
    expect(() => device(spec as string)).toThrow(/'cpu', 'cuda', 'cuda:N', 'meta'/);
  });

  test('webgpu is webgpu:0', () => {
    expect(device('WebGPU')).toBe(device('webgpu:0'));
    expect(device('webgpu')).toMatchObject({ type: 'webgpu', index: 0 });
  });

  test('mps is webgpu:0 on macOS, and elsewhere points to it', () => {
    const { platform } = process;
    const pretend = (value: string) => Object.defineProperty(process, 'platform', { value });
    pretend('darwin');
    const onMacOs = ['mps', 'MPS:0'].map(device);
    pretend('linux');
    const elsewhere = device('mps');
    pretend(platform);

    expect(onMacOs).toEqual([device('webgpu'), device('webgpu')]);
    expect(elsewhere.type).toBe('mps');
    expect(() => zeros([1], { device: elsewhere })).toThrow(DeviceUnavailableError);
    expect(() => zeros([1], { device: elsewhere })).toThrow(/only on macOS\. Use 'webgpu'/);
  });
});

describe('a machine with no GPU', () => {
  test('says why, and never falls back', () => {
    using _simulation = simulateCuda({ devices: 0 });
    expect([cuda.isAvailable(), cuda.deviceCount()]).toEqual([false, 0]);
    expect(cuda.unavailableReason()).toMatch(/found no GPU.*nvidia-smi/);
    expect(bestDevice()).toBe(device('cpu'));
    expect(() => zeros([1]).cuda()).toThrow(DeviceUnavailableError);
    expect(cuda.memoryAllocated()).toBe(0);
    expect(() => cuda.memoryAllocated('cuda:0')).toThrow(/found no GPU/);
  });
});

describeEachCudaGpu('the cuda namespace', (gpu) => {
  test('reports the GPU', () => {
    expect(bestDevice()).toBe(gpu);
    expect(cuda.unavailableReason()).toBeUndefined();
    expect(cuda.getDeviceProperties().totalMemory).toBe(cuda.memGetInfo().total);
    expect(() => cuda.synchronize('cpu')).toThrow(/not a CUDA device/);
  });

  test('follows allocated, reserved and peak memory', () => {
    const before = cuda.memoryAllocated();
    cuda.resetPeakMemoryStats();
    const tensor = zeros([1024], { device: gpu });
    expect(cuda.memoryAllocated()).toBe(before + 4096);
    tensor.dispose();
    expect([cuda.memoryAllocated(), cuda.maxMemoryAllocated()]).toEqual([before, before + 4096]);
    expect(cuda.memoryReserved()).toBeGreaterThan(before);
    cuda.resetPeakMemoryStats();
    expect(cuda.maxMemoryAllocated()).toBe(before);
  });
});

describe('sizes', () => {
  test.each([
    [1024, 1024],
    ['512MiB', 512 * 2 ** 20],
    ['1.5 GB', 1.5e9],
    [' 8.2mb ', 8_200_000],
    ['2 KiB', 2048],
    ['100 B', 100],
  ])('%p is %p bytes', (size, bytes) => {
    expect(parseSize('test', size)).toBe(bytes);
  });

  test.each(['', 'GB', '1 G', '1,5 GB', '-1MB', -1, NaN, Infinity, null])(
    '%p is refused',
    (size) => {
      expect(() => parseSize('test', size)).toThrow(/is not a size/);
    },
  );

  test('are shown in binary units', () => {
    expect([0, 1536, 2 ** 30].map(showBytes)).toEqual(['0 B', '1.5 KiB', '1 GiB']);
  });
});
