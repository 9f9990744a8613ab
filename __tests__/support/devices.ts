/** Runs one test body on the CPU, on the simulator, and on a real GPU or WebGPU if there is one. */
import {
  cuda,
  device,
  emptyCache,
  memoryStats,
  webgpu,
  type Device,
  type DeviceLike,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';

type SimulationOptions = Parameters<typeof simulateCuda>[0];
type Simulation = ReturnType<typeof simulateCuda>;

/** Counted before any simulation hides them. */
const driverGpuCount = cuda.deviceCount();

/** Whether the machine's driver is the simulator, which MODULE_DEVICE_CUDA_DRIVER can make it. */
export const driverIsSimulated =
  driverGpuCount > 0 && cuda.getDeviceProperties(0).name.startsWith('Simulated');

/** `npm run check:gpu` selects blocks by these words. */
export const ON_THE_DRIVER = driverIsSimulated ? 'on the simulator as the driver' : 'on a real GPU';

/** And .ci/checks/webgpu.sh too, by these. */
const ON_WEBGPU = 'on WebGPU';

/** Its part of `listDevices()`. */
export const WEBGPU_DEVICES = webgpu.isAvailable() ? ['webgpu:0'] : [];

/** Above 1 GiB the allocator takes whole 2 MiB pages, as it does on every real card. */
const CARD_SIZED_MEMORY = '16GiB';

/** Gives each test of the enclosing block a fresh simulation, which the result returns. */
export function useSimulation(options?: SimulationOptions): () => Simulation {
  let simulation: Simulation;
  beforeEach(() => {
    simulation = simulateCuda(options);
  });
  afterEach(() => simulation.dispose());
  return () => simulation;
}

/** Gives a function for the bytes allocated on a GPU beyond those that are now. */
export function trackAllocated(gpu: DeviceLike = 'cuda:0'): () => number {
  const before = memoryStats(gpu).allocated;
  return () => memoryStats(gpu).allocated - before;
}

/** With no adapter these tests count as skipped, and webgpu/availability.test.ts says why. */
export function describeWebGpu(name: string, body: (gpu: Device) => void): void {
  const describeIfAvailable = webgpu.isAvailable() ? describe : describe.skip;
  describeIfAvailable(`${name}, ${ON_WEBGPU}`, () => body(device('webgpu')));
}

/**
 * For tests that need `count` CUDA GPUs. The body gets the first. It must not depend on how much memory
 * a GPU has or has free: `options` do not apply to a real one, which other processes may share.
 */
export function describeEachCudaGpu(
  name: string,
  body: (gpu: Device) => void,
  count = 1,
  options?: SimulationOptions,
): void {
  describe(`${name}, on the simulator`, () => {
    useSimulation({ memory: CARD_SIZED_MEMORY, ...options, devices: count });
    body(device('cuda:0'));
  });
  if (driverGpuCount >= count) {
    describe(`${name}, ${ON_THE_DRIVER}`, () => {
      beforeEach(() => cuda.emptyCache());
      body(device('cuda:0'));
    });
  }
}

/** As `describeEachCudaGpu`, and also on WebGPU if one GPU is enough. */
export function describeEachGpu(
  name: string,
  body: (gpu: Device) => void,
  count = 1,
  options?: SimulationOptions,
): void {
  describeEachCudaGpu(name, body, count, options);
  if (count > 1) return;
  describeWebGpu(name, (gpu) => {
    beforeEach(() => emptyCache(gpu));
    body(gpu);
  });
}

/** For what needs a pointer or another thread, which WebGPU does not offer. */
export function describeCpuAndCuda(
  name: string,
  body: (target: Device) => void,
  options?: SimulationOptions,
): void {
  describe(`${name}, on the CPU`, () => body(device('cpu')));
  describeEachCudaGpu(name, body, 1, options);
}

export function describeEachDevice(
  name: string,
  body: (target: Device) => void,
  options?: SimulationOptions,
): void {
  describeCpuAndCuda(name, body, options);
  describeWebGpu(name, body);
}
