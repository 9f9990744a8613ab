import { simulator } from '../../src/native/simulator';
import { GPU, HOST, MiB, OTHER_GPU, Rig } from './rig';
import { batch, constant, inBuffer, pattern, thrownBy, view } from './rig';

describe('a driver call that fails', () => {
  test('is out of memory when it allocates', () => {
    using rig = new Rig();
    {
      using _ = rig.fail('allocate');
      expect(rig.runtime.allocate(GPU, 100)).toBe(0);
    }
    expect(rig.runtime.allocate(GPU, 100)).toBeGreaterThan(0);
  });

  test.each([
    [HOST, GPU, true],
    [GPU, HOST, true],
    [GPU, OTHER_GPU, true],
    [GPU, OTHER_GPU, false],
  ])('leaves nothing of a copy in flight (%i to %i, peers: %s)', (from, to, peerAccess) => {
    using rig = new Rig({ peerAccess });
    const data = pattern(9 * MiB);
    const [source, target] = [rig.store(from, data), rig.allocate(to, data.length)];
    const pieces = batch([[data.length, inBuffer(source), inBuffer(target)]]);
    const { copies } = rig.count(() => rig.runtime.copy(pieces));
    expect(copies).toBeGreaterThan(0);

    for (let after = 0; after < copies; after++) {
      {
        using _ = rig.fail('copy', after);
        const error = thrownBy(() => rig.runtime.startCopy(pieces).wait());
        expect(error).toMatchObject({ kind: 'cuda', lost: false });
      }
      // A copy left in the queue would run with the read, and overwrite what the kernel wrote.
      const marks = [0, 1, 2, 3, 4].map((chunk) => chunk * 2 * MiB);
      rig.launch(to, 'copy', view(target, [marks.length], [marks[1] / 4]), constant(5));
      rig.runtime.synchronize(to);
      const result = rig.bytes(target, data.length);
      expect(marks.map((offset) => result.readFloatLE(offset))).toEqual([5, 5, 5, 5, 5]);
    }
    rig.runtime.copy(pieces);
    expect(rig.holds(target, data)).toBe(true);
  });

  test("is the host's lack of memory when it pins", () => {
    using rig = new Rig();
    const buffer = rig.allocate(GPU, 4);
    const write = () => rig.runtime.write(buffer, 0, Float32Array.of(3));
    {
      using _ = rig.fail('pin');
      expect(thrownBy(write)).toMatchObject({ kind: 'memory', device: HOST, bytes: 2 * MiB });
    }
    write();
    expect(rig.floats(buffer, 1)).toEqual([3]);
  });

  test('is named when it launches, and the next launch works', () => {
    using rig = new Rig();
    const buffer = rig.allocate(GPU, 4);
    const fill = () => rig.launch(GPU, 'copy', view(buffer, [1], [1]), constant(3));
    {
      using _ = rig.fail('launch');
      expect(thrownBy(fill)).toMatchObject({ kind: 'cuda', call: 'cuLaunchKernel', lost: false });
    }
    fill();
    expect(rig.floats(buffer, 1)).toEqual([3]);
  });
});

describe('a driver that needs GPU memory for itself', () => {
  const EMPTY_KERNEL = '.version 8.0 .target sm_50 .address_size 64 .visible .entry f() { ret; }';
  const upload = (rig: Rig, buffer: number) =>
    batch([[4, inBuffer(rig.allocate(HOST, 4)), inBuffer(buffer)]]);

  describe.each<[string, (rig: Rig, buffer: number) => unknown]>([
    ['a first launch', (rig, buffer) => rig.launch(GPU, 'copy', view(buffer, [], []), constant(3))],
    ["a user's kernel", (rig) => rig.runtime.loadKernel(GPU, EMPTY_KERNEL, 'f')],
    ['a copy', (rig, buffer) => rig.runtime.write(buffer, 0, Float32Array.of(3))],
    ['a job', (rig, buffer) => rig.runtime.startCopy(upload(rig, buffer)).wait()],
  ])('for %s', (_, use) => {
    test('is out of memory while buffers hold it, and gets it from the cache', () => {
      using rig = new Rig({ memory: 32 * MiB });
      const [buffer, hog] = [rig.allocate(GPU, 4), rig.allocate(GPU, 28 * MiB)];
      simulator().requireHeadroom(rig.machine, 8 * MiB);
      expect(thrownBy(() => use(rig, buffer))).toMatchObject({ kind: 'memory', device: GPU });

      rig.runtime.free(hog);
      use(rig, buffer);
      expect(rig.runtime.memoryStats(GPU).reserved).toBe(2 * MiB);
    });
  });

  test('to make the context says so, and tries again on the next use', () => {
    using rig = new Rig({ memory: MiB });
    simulator().requireHeadroom(rig.machine, 2 * MiB);
    expect(thrownBy(() => rig.allocate(GPU, 4))).toMatchObject({ kind: 'cuda', result: 2 });
    simulator().requireHeadroom(rig.machine, 0);
    expect(rig.floats(rig.store(GPU, Float32Array.of(2)), 1)).toEqual([2]);
  });
});

test('a lost context is reported from then on, and spares the other devices', () => {
  using rig = new Rig();
  const buffer = rig.store(GPU, Float32Array.of(1));
  simulator().loseContext(rig.machine, 0);

  const first = thrownBy(() => rig.runtime.synchronize(GPU));
  expect(first).toMatchObject({ kind: 'cuda', lost: true });
  for (const use of [
    () => rig.allocate(GPU, 4),
    () => rig.floats(buffer, 1),
    () => rig.launch(GPU, 'copy', view(buffer, [1], [1]), constant(3)),
    () => rig.runtime.memoryInfo(GPU),
  ]) {
    expect(thrownBy(use)).toMatchObject({ ...(first as object) });
  }

  rig.runtime.free(buffer);
  rig.runtime.emptyCache(GPU);
  expect(rig.runtime.memoryStats(GPU).allocated).toBe(0);
  for (const device of [HOST, OTHER_GPU]) {
    expect(rig.floats(rig.store(device, Float32Array.of(2)), 1)).toEqual([2]);
  }
});

describe('a bad index on a GPU', () => {
  const observers: Record<string, (rig: Rig, out: number) => unknown> = {
    synchronize: (rig) => rig.runtime.synchronize(GPU),
    read: (rig, out) => rig.floats(out, 1),
    'a job': (rig, out) => {
      const target = inBuffer(rig.allocate(OTHER_GPU, 4));
      rig.runtime.startCopy(batch([[4, inBuffer(out), target]])).wait();
    },
  };

  test.each(Object.keys(observers))('is reported once, by %s', (name) => {
    using rig = new Rig();
    const out = rig.allocate(GPU, 4);
    const operands = [
      view(out, [1, 1, 1], [1, 1, 1]),
      view(rig.store(GPU, Float32Array.of(1, 2, 3)), [1, 3, 1], [3, 1, 1]),
      view(rig.store(GPU, Int32Array.of(7)), [1, 1], [1, 1], { dtype: 'int32' }),
    ];
    expect(rig.count(() => rig.launch(GPU, 'gather', ...operands)).waits).toBe(0);

    const observe = () => observers[name](rig, out);
    expect(thrownBy(observe)).toMatchObject({ kind: 'index', index: 7, size: 3 });
    expect(observe).not.toThrow();
  });
});
