import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import {
  arange,
  cuda,
  empty,
  Linear,
  loadSafetensors,
  memoryStats,
  ones,
  saveSafetensors,
  tensor,
  tidy,
  zeros,
  type BorrowedMemory,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { DTYPES, sizeOf } from '../../src/core/dtype';
import { native } from '../../src/native/addon';
import { reclaimUnreachable } from '../../src/runtime/reclaim';
import { GPU, KiB, MiB, Rig } from '../native/rig';
import { describeEachCudaGpu, describeCpuAndCuda } from '../support/devices';
import { ROOT, outputOf } from '../support/programs';
import { Thread } from '../support/threads';

const floats = (memory: { array: unknown }) => memory.array as Float32Array;

function trackHost(): () => number {
  reclaimUnreachable();
  const before = memoryStats('cpu').allocated;
  return () => memoryStats('cpu').allocated - before;
}

/** Has the allocator hand out, and overwrite, whatever of that size is free. */
function reuseFreeMemory(count: number): void {
  reclaimUnreachable();
  tidy(() => void Array.from({ length: 4 }, () => zeros([count])));
}

describe('the array', () => {
  test("is the tensor's own memory, from the view's first element", () => {
    const whole = arange(0, 6);
    using memory = whole.slice(0, 2, 5).borrow({ write: true });
    expect([...floats(memory)]).toEqual([2, 3, 4]);
    floats(memory)[0] = 9;
    expect(whole.toArray()).toEqual([0, 1, 9, 3, 4, 5]);
    whole.copyFrom(tensor(7));
    expect([...floats(memory)]).toEqual([7, 7, 7]);
  });

  test.each(DTYPES)('of %s has one entry for each element', (dtype) => {
    const values = ones([3], { dtype });
    using memory = values.borrow();
    const { buffer, length, BYTES_PER_ELEMENT } = floats(memory);
    expect([length, BYTES_PER_ELEMENT]).toEqual([3, sizeOf(dtype)]);
    expect(new Uint8Array(buffer)).toEqual(values.toBytes());
  });

  test('is detached at the end, with every view of it, but not that of another loan', () => {
    const values = arange(0, 4);
    const [first, second] = [values.borrow(), values.borrow()];
    const array = floats(first);
    const views = [array, array.subarray(1), Buffer.from(array.buffer)];
    expect(floats(second).length).toBe(4);
    first.dispose();
    first.dispose();
    values.dispose();
    expect(views.map(({ length }) => length)).toEqual([0, 0, 0]);
    expect(() => first.pointer).toThrow('A loan');
    expect([...floats(second)]).toEqual([0, 1, 2, 3]);
    second.dispose();
  });

  test('is empty for an empty tensor, and if it is first asked for after the end', () => {
    using memory = zeros([0, 2]).borrow({ write: true });
    expect([memory.pointer, floats(memory).length]).toEqual([0n, 0]);
    const ended = ones([2]).borrow();
    ended.dispose();
    expect(floats(ended).length).toBe(0);
  });

  test('cannot be moved to another thread', () => {
    using memory = arange(0, 4).borrow();
    const array = floats(memory);
    try {
      // Node 20 makes a copy, and later versions refuse.
      structuredClone(array, { transfer: [array.buffer as ArrayBuffer] }).fill(9);
    } catch (error) {
      expect(error).toMatchObject({ name: 'DataCloneError' });
    }
    expect([...array]).toEqual([0, 1, 2, 3]);
  });
});

describe.each([16, 2 ** 18])('the memory of %d elements', (count) => {
  test('outlives a tidy, a dispose and a collection, and goes at the end of the loan', () => {
    const allocated = trackHost();
    const loans: BorrowedMemory[] = [];
    tidy(() => void loans.push(ones([count]).borrow()));
    reuseFreeMemory(count);
    expect(floats(loans[0]).every((value) => value === 1)).toBe(true);
    expect(allocated()).toBe(count * 4);
    loans[0].dispose();
    expect(allocated()).toBe(0);
  });

  test('of a loan that is dropped lasts as long as its array', () => {
    const allocated = trackHost();
    const makeArray = () => floats(ones([count]).borrow()).subarray(1);
    const survives = (array: Float32Array) => {
      reuseFreeMemory(count);
      return array.every((value) => value === 1);
    };
    expect((() => survives(makeArray()))()).toBe(true);
    reclaimUnreachable();
    expect(allocated()).toBe(0);
  });

  test('is not reused while Node may still have a pointer to it', () => {
    const values = ones([count]);
    const memory = values.borrow();
    const { pointer, array } = memory;
    values.dispose();
    memory.dispose();
    using next = empty([count]).borrow();
    expect(next.pointer).not.toBe(pointer);
    expect(array?.length).toBe(0);
  });
});

test('work on the thread pool survives the end of the loan that it reads', async () => {
  const values = ones([2 ** 23 + 1]);
  const memory = values.borrow();
  const zipped = promisify(gzip)(floats(memory), { level: 1, chunkSize: 2 ** 20 });
  values.dispose();
  memory.dispose();
  reclaimUnreachable();
  native().pruneArrays();
  expect((await zipped).length).toBeGreaterThan(0);
});

test('a loop that never yields keeps few arrays', () => {
  using values = ones([4]);
  for (let round = 0; round < 5000; round++) {
    using memory = values.borrow();
    floats(memory);
  }
  expect(native().pruneArrays()).toBeLessThan(2000);
});

test('a thread can end with loans that are out', async () => {
  await using thread = new Thread();
  await thread.run(({ md, kept }) => {
    md.simulateCuda();
    kept.push(md.ones([2 ** 18]).borrow({ write: true }).array, md.ones([4]).borrow().array);
    kept.push(md.ones([4], { device: 'cuda' }).borrow().pointer);
  });
  const exit = once(thread.worker, 'exit');
  await thread.worker.terminate();
  expect(await exit).toEqual([1]);
});

test('memory that transfer() took to another thread stays mapped after its own has ended', () => {
  const program = `
    const { Worker } = require('node:worker_threads');
    const worker = new Worker(\`
      const { parentPort, workerData } = require('node:worker_threads');
      const values = require(workerData).ones([2 ** 20]);
      const memory = values.borrow();
      const moved = memory.array.buffer.transfer();
      memory.dispose();
      values.dispose();
      parentPort.postMessage(moved, [moved]);
    \`, { eval: true, workerData: ${JSON.stringify(ROOT)} });
    worker.on('message', (moved) => worker.on('exit', () => {
      console.log(new Uint8Array(moved).fill(7).at(-1));
    }));`;
  const flags = 'transfer' in ArrayBuffer.prototype ? [] : ['--harmony-rab-gsab-transfer'];
  expect(outputOf([...flags, '-e', program])).toBe('7\n');
});

describeCpuAndCuda('a loan', (device) => {
  test('allocates nothing, and gives the address of the first element', () => {
    const whole = arange(0, 8, { device });
    const before = memoryStats(device).allocated;
    using all = whole.borrow();
    using part = whole.slice(0, 3, 8).borrow();
    expect(part.pointer - all.pointer).toBe(12n);
    expect(all.array === undefined).toBe(device.type !== 'cpu');
    expect(memoryStats(device).allocated).toBeLessThanOrEqual(before);
  });

  test('for writing spoils what a graph saved before it, and what it saved meanwhile', () => {
    const input = ones([2], { device });
    input.requiresGrad = true;
    const factor = ones([2], { device });
    const unharmed = input.mul(factor).sum();
    factor.borrow().dispose();
    unharmed.backward();

    const before = input.mul(factor).sum();
    const memory = factor.borrow({ write: true });
    expect(() => before.backward()).toThrow('was overwritten');
    const meanwhile = input.mul(factor).sum();
    memory.dispose();
    expect(() => meanwhile.backward()).toThrow('was overwritten');
  });

  test('for writing to a result is refused by backward()', () => {
    const input = ones([2], { device });
    input.requiresGrad = true;
    const result = input.add(1);
    result.borrow({ write: true }).dispose();
    expect(() => result.sum().backward()).toThrow('borrow');
  });
});

describeEachCudaGpu('a loan', (gpu) => {
  test('keeps the memory that a move leaves', async () => {
    const layer = new Linear(64, 64);
    const values = [...layer.weight.toTypedArray()];
    using onHost = layer.weight.borrow();
    await layer.toAsync(gpu);
    reuseFreeMemory(64 * 64);
    expect([...floats(onHost)]).toEqual(values);

    const onGpu = layer.weight.borrow();
    layer.cpu();
    reclaimUnreachable();
    const held = cuda.memoryAllocated();
    onGpu.dispose();
    expect(held - cuda.memoryAllocated()).toBe(64 * 64 * 4);
  });

  test('that ends during a move has its writes moved', async () => {
    const layer = new Linear(2, 2);
    const memory = layer.weight.borrow({ write: true });
    await layer.toAsync(gpu, {
      onProgress({ bytes, totalBytes }) {
        if (bytes < totalBytes || floats(memory).length === 0) return;
        floats(memory).fill(5);
        memory.dispose();
      },
    });
    expect([...layer.weight.cpu().toTypedArray()]).toEqual([5, 5, 5, 5]);
  });
});

test('a loan waits for queued work, and outlives its simulation', () => {
  const simulation = simulateCuda();
  const values = ones([4], { device: 'cuda' }).add(1);
  const { synchronizations } = simulation.stats();
  const memory = values.borrow({ write: true });
  expect(simulation.stats().synchronizations).toBe(synchronizations + 1);

  const { pointer } = memory;
  simulation.dispose();
  expect(memory.pointer).toBe(pointer);
  memory.dispose();
});

test('a closed GPU gives the driver everything back at the end of its last loan', () => {
  using rig = new Rig();
  const hold = rig.runtime.hold(rig.allocate(GPU, KiB), false);
  rig.allocate(GPU, 4 * MiB);
  rig.close(GPU);
  expect(rig.resources().allocations).toBe(1);
  expect(() => rig.runtime.lendArray(hold, 0, 1)).toThrow('only host memory');
  rig.runtime.free(hold);
});

test('a save has the values of its call, whether the loan starts before it or after', async () => {
  const folder = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  try {
    const [early, late] = [ones([2]), ones([2])];
    using earlyMemory = early.borrow({ write: true });
    const file = path.join(folder, 'values.safetensors');
    const saving = saveSafetensors(new Map(Object.entries({ early, late })), file);
    using lateMemory = late.borrow({ write: true });
    floats(earlyMemory).fill(2);
    floats(lateMemory).fill(2);
    await saving;
    const saved = [...(await loadSafetensors(file)).values()];
    expect(saved.flatMap((each) => each.toArray())).toEqual([1, 1, 1, 1]);
  } finally {
    rmSync(folder, { recursive: true });
  }
});

test('what has no contiguous memory is refused', () => {
  expect(() => ones([2, 3]).transpose(0, 1).borrow()).toThrow('Borrow from its contiguous()');
  expect(() => ones([2], { device: 'meta' }).borrow()).toThrow('is on meta');
  expect(() => ones([2]).borrow({ writable: true } as never)).toThrow('writable');
  expect(() => ones([2]).borrow({ write: 1 } as never)).toThrow('write');
  const disposed = ones([2]);
  disposed.dispose();
  expect(() => disposed.borrow()).toThrow('disposed');
});
