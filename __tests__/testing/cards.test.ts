import { cuda, empty, Linear, ones, OutOfMemoryError, tensor, tidy, zeros } from 'module-device';
import { simulateCuda, type SimulationOptions } from 'module-device/testing';
import { simulator, SIMULATOR_PATH } from '../../src/native/simulator';
import { machineOf } from '../../src/testing/simulation';
import { GPU, Rig } from '../native/rig';
import { driverCallsOf, launchesOf, pinnedBytes } from '../support/driver';
import { runNode } from '../support/programs';

const MIB = 2 ** 20;
const GIB = 2 ** 30;

const bytesOnGpu = (count: number) => empty([count], { dtype: 'uint8', device: 'cuda' });

describe('a card', () => {
  test.each([
    ['T4', 7, 5, 40, 16],
    ['RTX 4090', 8, 9, 128, 24],
    ['A100', 8, 0, 108, 80],
    ['H100', 9, 0, 132, 80],
    ['Jetson Orin', 8, 7, 16, 32],
  ] as const)('%s has its own figures, and computes', (card, major, minor, count, soldGib) => {
    using _simulation = simulateCuda({ card });
    const { totalMemory, ...properties } = cuda.getDeviceProperties();
    expect(properties).toMatchObject({ name: `Simulated ${card}`, major, minor });
    expect(properties.multiProcessorCount).toBe(count);
    expect(totalMemory / GIB).toBeGreaterThan(soldGib * 0.9);
    expect(totalMemory / GIB).toBeLessThan(soldGib);
    expect(tensor([1, 2]).cuda().add(1).toArray()).toEqual([2, 3]);
  });

  test('gives way to `memory` and `devices`', () => {
    using _simulation = simulateCuda({ card: 'T4', devices: 3, memory: '64MiB' });
    expect(cuda.deviceCount()).toBe(3);
    expect(cuda.getDeviceProperties(2)).toMatchObject({ totalMemory: 64 * MIB, major: 7 });
  });

  test('takes memory in 2 MiB pages, which small allocations share', () => {
    using _simulation = simulateCuda({ card: 'H100', cacheMemory: false });
    const taken = () => cuda.memGetInfo().total - cuda.memGetInfo().free;
    using _large = bytesOnGpu(2 * MIB + 1);
    expect(taken()).toBe(4 * MIB);
    using _first = bytesOnGpu(100);
    using _second = bytesOnGpu(100);
    expect(taken()).toBe(6 * MIB);
  });

  test.each<[unknown, string]>([
    [{ card: 'h100' }, "'h100' is not a card. Use one of [ 'T4', 'RTX 4090',"],
    [{ card: null }, 'null is not a card'],
    [{ execute: 0 }, 'execute must be true or false'],
  ])('is refused as %j', (options, message) => {
    expect(() => simulateCuda(options as SimulationOptions)).toThrow(message);
  });
});

describe('an integrated card', () => {
  test('leaves the page cache out of what is free, yet lets an allocation evict it', () => {
    using rig = new Rig({ card: 'Jetson Orin', memory: 64 * MIB, cacheMemory: false });
    const free = () => rig.runtime.memoryInfo(GPU).free;
    simulator().setPageCache(rig.machine, 40 * MIB);
    expect(free()).toBe(24 * MIB);
    rig.allocate(GPU, 50 * MIB);
    expect(free()).toBe(0);
    expect(() => rig.allocate(GPU, 16 * MIB)).toThrow('no room');
  });

  test.each([
    ['Jetson Orin', true],
    ['T4', false],
  ] as const)('%s is charged for pinned memory: %s', async (card, isCharged) => {
    using simulation = simulateCuda({ card, cacheMemory: false });
    (await zeros([MIB]).toAsync('cuda')).dispose();
    const { allocatedBytes, pinnedBytes } = simulator().resources(machineOf(simulation));
    expect(pinnedBytes).toBeGreaterThan(0);
    expect(allocatedBytes >= pinnedBytes).toBe(isCharged);
  });
});

describe('the simulator as the driver', () => {
  const program = `
    const { cuda, ones } = require('module-device');
    const { name, totalMemory } = cuda.getDeviceProperties();
    console.log(cuda.deviceCount(), name, totalMemory / 2 ** 20, ones([1]).cuda().item());`;
  const run = ({ driver = SIMULATOR_PATH, card = '', memory = '', dryRun = '' }) =>
    runNode(['-e', program], {
      MODULE_DEVICE_CUDA_DRIVER: driver,
      MODULE_DEVICE_SIMULATED_CARD: card,
      MODULE_DEVICE_SIMULATED_MEMORY_MIB: memory,
      MODULE_DEVICE_SIMULATED_DRY_RUN: dryRun,
    });

  test.each([
    [{}, '2 Simulated GPU 1024 1'],
    [{ driver: 'simulator' }, '2 Simulated GPU 1024 1'],
    [
      { driver: 'node_modules/module-device/build/Release/simulated_cuda.so' },
      '2 Simulated GPU 1024 1',
    ],
    [{ card: 'H100', dryRun: '1' }, '2 Simulated H100 81090 0'],
    [{ card: 'Jetson Orin', memory: '256', dryRun: '0' }, '1 Simulated Jetson Orin 256 1'],
  ])('takes %j from the environment', (settings, output) => {
    expect(run(settings).stdout.trim()).toBe(output);
  });

  test.each([
    [{ card: 'B9' }, "MODULE_DEVICE_SIMULATED_CARD is 'B9'. Set it to one of 'T4', "],
    [{ memory: '1GiB' }, "MODULE_DEVICE_SIMULATED_MEMORY_MIB is '1GiB'. Set it to a whole number"],
    [{ dryRun: 'yes' }, "MODULE_DEVICE_SIMULATED_DRY_RUN is 'yes'. Set it to 1 or 0."],
  ])('has no GPU with %j, and says why', (settings, message) => {
    const { status, stderr } = run(settings);
    expect(status).toBe(1);
    expect(stderr).toContain(message);
  });
});

describe('a dry run', () => {
  test('reads zeros, whatever was written or computed', () => {
    using _simulation = simulateCuda({ execute: false, devices: 2 });
    const values = tensor([1, 2, 3]).cuda();
    expect(values.toArray()).toEqual([0, 0, 0]);
    expect(values.exp().cuda(1).toArray()).toEqual([0, 0, 0]);
    expect(ones([MIB]).cuda().cpu().sum().item()).toBe(0);
  });

  test('fills eight H100s without storing a byte, and refuses what does not fit', () => {
    using _simulation = simulateCuda({ card: 'H100', execute: false, devices: 8 });
    const before = process.memoryUsage.rss();
    tidy(() => {
      for (let index = 0; index < 8; index++)
        ones([17.5 * GIB], { device: index })
          .sum()
          .item();
      expect(cuda.memoryAllocated(7)).toBeGreaterThanOrEqual(70 * GIB);
      expect(() => bytesOnGpu(10 * GIB)).toThrow(OutOfMemoryError);
    });
    expect(process.memoryUsage.rss() - before).toBeLessThan(256 * MIB);
  });

  test('makes the same driver calls, and takes the same memory, as a run that executes', () => {
    const run = (execute: boolean) => {
      using simulation = simulateCuda({ card: 'T4', execute });
      const step = () =>
        new Linear(8, 4)
          .cuda()
          .forward(ones([2, 8]).cuda())
          .sum()
          .item();
      const launches = launchesOf(simulation, () => tidy(step));
      return { launches, stats: simulation.stats(), free: cuda.memGetInfo().free };
    };
    const executed = run(true);
    expect(executed.launches.length).toBeGreaterThan(1);
    expect(run(false)).toEqual(executed);
  });
});

describe("the driver's counters", () => {
  test('log each launch with its kernel, grid and block', () => {
    using simulation = simulateCuda();
    const ptx =
      '.version 8.0\n.target sm_50\n.address_size 64\n.visible .entry idle(.param .u64 p) { ret; }';
    const kernel = cuda.loadKernel(ptx, 'idle');
    const launch = () => kernel.launch({ grid: [2, 3], block: [4, 5, 6] }, bytesOnGpu(1));
    launch();
    expect(launchesOf(simulation, launch)).toEqual([
      { kernel: 'idle', grid: [2, 3, 1], block: [4, 5, 6], sharedBytes: 0, blocks: 6 },
    ]);
  });

  test("tell this thread's calls from those of the copy threads", async () => {
    using simulation = simulateCuda();
    const first = await driverCallsOf(simulation, () => ones([4]).cuda().exp().toArray());
    expect(first.thisThread).toMatchObject({ contextCreations: 1, allocations: 1 });
    expect(first.thisThread.moduleLoads).toBeGreaterThan(0);
    expect(first.otherThreads.moduleLoads).toBe(0);

    const { otherThreads } = await driverCallsOf(simulation, () => zeros([MIB]).toAsync('cuda'));
    expect(otherThreads.contextSets).toBeGreaterThan(0);
    expect(otherThreads.blockingWaits + otherThreads.spinningWaits).toBeGreaterThan(0);
    expect(pinnedBytes(simulation).peak).toBeGreaterThan(0);
  });
});
