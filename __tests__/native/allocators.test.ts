import v8 from 'node:v8';
import vm from 'node:vm';
import fc from 'fast-check';
import { addon } from '../../src/native/addon';
import { SIMULATOR_PATH } from '../../src/native/simulator';
import { GPU, HOST, KiB, MiB, Rig, constant, pattern, view } from './rig';

v8.setFlagsFromString('--expose-gc');
const collectGarbage = vm.runInNewContext('gc') as () => void;

describe.each([
  ['the host', HOST, true],
  ['a GPU', GPU, true],
  ['a GPU with no cache', GPU, false],
])('memory on %s', (_, device, cacheMemory) => {
  test('keeps live buffers apart through any order of allocating and freeing', () => {
    const size = fc.oneof(fc.nat(2 * KiB), fc.nat(200 * KiB), fc.nat(3 * MiB));
    const steps = fc.array(fc.tuple(size, fc.option(fc.nat())), { minLength: 25, maxLength: 25 });
    const property = fc.property(steps, (plan) => {
      using rig = new Rig({ cacheMemory });
      const live: { buffer: number; data: Buffer }[] = [];
      for (const [seed, [bytes, victim]] of plan.entries()) {
        const data = pattern(bytes, seed);
        live.push({ buffer: rig.store(device, data), data });
        if (victim === null || victim % 3 === 0) continue;
        rig.runtime.free(live.splice(victim % live.length, 1)[0].buffer);
      }
      for (const { buffer, data } of live) {
        expect(rig.holds(buffer, data)).toBe(true);
        rig.runtime.free(buffer);
      }
      rig.runtime.emptyCache(device);
      expect(rig.runtime.memoryStats(device)).toMatchObject({ allocated: 0, reserved: 0 });
    });
    fc.assert(property, { seed: 1, numRuns: 6 });
  });

  test('gives 0 for an impossible size, and carries on', () => {
    using rig = new Rig({ cacheMemory });
    const { total } = rig.runtime.memoryInfo(device);
    expect(rig.runtime.allocate(device, 2 ** 53 - 1)).toBe(0);
    expect(rig.runtime.allocate(device, 64 * total)).toBe(0);
    expect(rig.runtime.allocate(device, 1)).toBeGreaterThan(0);
  });

  test('takes nothing for an empty buffer', () => {
    using rig = new Rig({ cacheMemory });
    const buffer = rig.allocate(device, 0);
    expect(rig.runtime.memoryStats(device).reserved).toBe(0);
    expect(rig.resources().contexts).toBe(0);
    rig.runtime.free(buffer);
  });

  test('remembers its peak until that is reset', () => {
    using rig = new Rig({ cacheMemory });
    rig.allocate(device, 4 * KiB);
    rig.runtime.free(rig.allocate(device, 8 * KiB));
    expect(rig.runtime.memoryStats(device).peakAllocated).toBe(12 * KiB);
    rig.runtime.resetPeakMemory(device);
    expect(rig.runtime.memoryStats(device).peakAllocated).toBe(4 * KiB);
  });

  test('is freed in the background', async () => {
    using rig = new Rig({ cacheMemory });
    const buffers = [0, 100, 20 * MiB].map((bytes) => rig.allocate(device, bytes));
    await new Promise<void>((done) => rig.runtime.freeInBackground(buffers, done));
    rig.runtime.emptyCache(device);
    expect(rig.runtime.memoryStats(device)).toMatchObject({ allocated: 0, reserved: 0 });
    expect(rig.resources().allocations).toBe(0);
  });

  test('may be freed and reused while a kernel still writes to it', () => {
    using rig = new Rig({ cacheMemory });
    const first = rig.allocate(device, 16);
    rig.launch(device, 'copy', view(first, [4], [1]), constant(9));
    rig.runtime.free(first);
    const second = rig.store(device, Float32Array.of(1, 2, 3, 4));
    rig.runtime.synchronize(device);
    expect(rig.floats(second, 4)).toEqual([1, 2, 3, 4]);
  });
});

describe('the host cache', () => {
  test('serves a size that was just freed', () => {
    using rig = new Rig();
    rig.runtime.free(rig.allocate(HOST, 3 * MiB));
    rig.allocate(HOST, 3 * MiB - 100);
    expect(rig.runtime.memoryStats(HOST).reserved).toBe(3 * MiB);
  });

  test('stays within 64 MiB', () => {
    using rig = new Rig();
    const buffers = Array.from({ length: 100 }, (_, n) => rig.allocate(HOST, (n + 1) * 100 * KiB));
    buffers.forEach((buffer) => rig.runtime.free(buffer));
    const { reserved } = rig.runtime.memoryStats(HOST);
    expect(reserved).toBeLessThanOrEqual(64 * MiB);
    expect(reserved).toBeGreaterThan(32 * MiB);
  });
});

describe("a GPU's cache", () => {
  test('cuts small buffers from one segment', () => {
    using rig = new Rig();
    Array.from({ length: 100 }, () => rig.allocate(GPU, 1000));
    expect(rig.runtime.memoryStats(GPU)).toMatchObject({ allocated: 100 * KiB, reserved: 2 * MiB });
    expect(rig.resources().allocations).toBe(1);
  });

  test('merges freed neighbours', () => {
    using rig = new Rig();
    const buffers = Array.from({ length: 4 }, () => rig.allocate(GPU, 5 * MiB));
    [0, 2, 1].forEach((index) => rig.runtime.free(buffers[index]));
    rig.allocate(GPU, 15 * MiB);
    expect(rig.runtime.memoryStats(GPU).reserved).toBe(20 * MiB);
  });

  test('is released to make room for a larger buffer', () => {
    using rig = new Rig({ memory: 32 * MiB });
    rig.runtime.free(rig.allocate(GPU, 20 * MiB));
    expect(rig.runtime.allocate(GPU, 32 * MiB)).toBeGreaterThan(0);
    expect(rig.runtime.allocate(GPU, 1)).toBe(0);
  });

  test('lets small buffers fill a tiny device', () => {
    using rig = new Rig({ memory: 100 * KiB });
    Array.from({ length: 25 }, () => rig.allocate(GPU, 4 * KiB));
    expect(rig.runtime.allocate(GPU, 1)).toBe(0);
  });

  test('lets mixed sizes fill a device exactly when told to be tight', () => {
    const sizes = [4 * MiB, 4 * KiB, 4 * MiB, 4 * KiB];
    using rig = new Rig({ memory: 8 * MiB + 8 * KiB });
    expect(sizes.map((bytes) => rig.runtime.allocate(GPU, bytes, true))).not.toContain(0);
    expect(rig.runtime.memoryInfo(GPU).free).toBe(0);
  });

  test.each([
    ['small', 6 * KiB],
    ['just over half a page', 1.125 * MiB],
    ['just over a page', 2.25 * MiB],
    ['large', 13 * MiB],
  ])("packs %s buffers into a large device's pages when told to be tight", (_, bytes) => {
    using rig = new Rig({ memory: 4096 * MiB });
    let segments = 0;
    while (segments < 3) {
      const before = rig.runtime.memoryStats(GPU);
      rig.runtime.allocate(GPU, bytes, true);
      const taken = rig.runtime.memoryStats(GPU).reserved - before.reserved;
      if (taken === 0) continue;
      segments++;
      expect(taken % (2 * MiB)).toBe(0);
      expect(before.allocated).toBeGreaterThanOrEqual(before.reserved * (31 / 32));
    }
  });

  test('takes little spare room when another user has nearly filled the device', () => {
    using rig = new Rig();
    const other = addon().createRuntime(rig.command);
    other.openCuda(SIMULATOR_PATH, { cacheMemory: false, blasLibraries: [], warn: () => {} });
    expect(other.allocate(GPU, 232 * MiB)).toBeGreaterThan(0);
    rig.allocate(GPU, 2 * MiB);
    other.closeDevice(GPU);
    expect(rig.runtime.memoryStats(GPU).reserved).toBe(2 * MiB);
  });

  test('makes no wait between operations', () => {
    using rig = new Rig();
    const { waits } = rig.count(() => {
      for (let step = 0; step < 10; step++) {
        const buffer = rig.allocate(GPU, 16);
        rig.launch(GPU, 'copy', view(buffer, [4], [1]), constant(step));
        rig.runtime.free(buffer);
      }
    });
    expect(waits).toBe(0);
  });
});

test('memory that is being freed in the background counts as free', () => {
  using rig = new Rig({ memory: 32 * MiB, cacheMemory: false });
  rig.runtime.freeInBackground([rig.allocate(GPU, 32 * MiB)], () => {});
  expect(rig.runtime.allocate(GPU, 32 * MiB)).toBeGreaterThan(0);
});

describe('without yielding to the event loop', () => {
  test('a sweep frees the buffers whose owners were collected, and no others', () => {
    using rig = new Rig();
    const owner = {};
    const kept = rig.store(HOST, Float32Array.of(5));
    rig.runtime.watch(kept, owner);
    const watchOrphan = (buffer: number) => rig.runtime.watch(buffer, {});
    watchOrphan(rig.allocate(GPU, KiB));

    const freed = rig.allocate(HOST, 4);
    watchOrphan(freed);
    rig.runtime.free(freed);
    const successor = rig.store(HOST, Float32Array.of(6));
    expect(successor).toBe(freed);

    collectGarbage();
    rig.runtime.sweep();
    expect(rig.runtime.memoryStats(GPU).allocated).toBe(0);
    expect([rig.floats(kept, 1), rig.floats(successor, 1), owner]).toEqual([[5], [6], {}]);
  });

  test('a weak reference keeps its meaning when the dead ones around it are pruned', () => {
    const target = {};
    const live = addon().weaken(target);
    const dead = (() => addon().weaken({}))();
    collectGarbage();
    for (let count = 0; count < 5000; count++) addon().weaken({});
    expect(addon().strengthen(live)).toBe(target);
    expect(addon().strengthen(dead)).toBeUndefined();
  });

  test('a weak reference lets go of its target', () => {
    const target = {};
    const live = addon().weaken(target);
    const dead = (() => addon().weaken({}))();
    collectGarbage();
    expect(addon().strengthen(live)).toBe(target);
    expect(addon().strengthen(dead)).toBeUndefined();
  });
});
