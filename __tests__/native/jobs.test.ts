import fs from 'node:fs';
import { GPU, HOST, MiB, OTHER_GPU, Rig, type Piece } from './rig';
import { batch, constant, inBuffer, inFile, pattern, thrownBy, view } from './rig';
import { openDescriptors } from '../support/system';

/** 256 GiB through one small buffer: it ends only by being stopped. */
function endlessCopy(rig: Rig, device = GPU): Float64Array {
  const bytes = 64 * MiB;
  const piece: Piece = [
    bytes,
    inBuffer(rig.allocate(HOST, bytes)),
    inBuffer(rig.allocate(device, bytes)),
  ];
  return batch(Array.from({ length: 4096 }, () => piece));
}

async function until(condition: () => boolean): Promise<void> {
  while (!condition()) await new Promise((resume) => setTimeout(resume, 1));
}

test("a job calls back when it ends, and counts bytes in its targets' dtype", async () => {
  using rig = new Rig();
  const source = rig.store(HOST, Int16Array.of(1, 2, 3));
  const target = rig.allocate(GPU, 12);
  const pieces = batch([[3, inBuffer(source, 0, 'int16'), inBuffer(target, 0, 'float32')]]);
  let calls = 0;
  const job = rig.runtime.startCopy(pieces, () => calls++);
  pieces.fill(NaN);

  await until(() => calls > 0);
  expect(job.bytesDone()).toBe(12);
  job.cancel();
  job.wait();
  expect([calls, rig.floats(target, 3)]).toEqual([1, [1, 2, 3]]);
});

test('a job shows progress, and stops when it is cancelled', async () => {
  using rig = new Rig();
  let ended = false;
  const job = rig.runtime.startCopy(endlessCopy(rig), () => (ended = true));
  await until(() => job.bytesDone() > 0);
  job.cancel();
  await until(() => ended);
  expect(thrownBy(() => job.wait())).toHaveProperty('kind', 'cancelled');
});

test('long jobs hold up neither a blocking copy, nor a wait, nor a cancellation', () => {
  using rig = new Rig();
  const pieces = endlessCopy(rig);
  const long = [0, 1, 2].map(() => rig.runtime.startCopy(pieces));
  const data = pattern(9 * MiB);
  const source = rig.store(GPU, data);
  const target = rig.allocate(OTHER_GPU, data.length);

  rig.runtime.startCopy(batch([[data.length, inBuffer(source), inBuffer(target)]])).wait();
  expect(rig.holds(target, data)).toBe(true);
  for (const job of long.reverse()) {
    job.cancel();
    expect(thrownBy(() => job.wait())).toHaveProperty('kind', 'cancelled');
  }
});

test('a job does not wait for kernels that were launched after it', () => {
  using rig = new Rig();
  const source = rig.store(GPU, Float32Array.of(1));
  const target = rig.allocate(HOST, 4);
  const job = rig.runtime.startCopy(batch([[4, inBuffer(source), inBuffer(target)]]));
  // The simulator runs a kernel only when something waits for it.
  rig.launch(GPU, 'copy', view(source, [1], [1]), constant(2));
  job.wait();
  expect([rig.floats(target, 1), rig.floats(source, 1)]).toEqual([[1], [2]]);
});

test('a buffer that is freed under a job is kept until the job ends', () => {
  using rig = new Rig({ cacheMemory: false });
  const data = pattern(20 * MiB);
  const source = rig.store(GPU, data);
  const target = rig.allocate(HOST, data.length);
  const job = rig.runtime.startCopy(batch([[data.length, inBuffer(source), inBuffer(target)]]));
  rig.runtime.free(source);
  expect(rig.allocate(HOST, 1)).not.toBe(source);

  job.wait();
  expect(rig.holds(target, data)).toBe(true);
  expect(rig.resources().allocations).toBe(0);
});

test('memory that an abandoned job holds is there when it is needed', () => {
  using rig = new Rig({ memory: 20 * MiB });
  const [source, target] = [rig.allocate(HOST, 20 * MiB), rig.allocate(GPU, 20 * MiB)];
  rig.runtime.startCopy(batch([[20 * MiB, inBuffer(source), inBuffer(target)]]));
  rig.runtime.free(target);
  expect(rig.runtime.allocate(GPU, 20 * MiB)).toBeGreaterThan(0);
});

test('a job reads on after its file is closed, and leaves no descriptor open', () => {
  using rig = new Rig();
  const data = pattern(20 * MiB);
  const path = rig.writeFile(data);
  const target = rig.allocate(GPU, data.length);
  const openBefore = openDescriptors().length;

  const file = fs.openSync(path, 'r');
  const job = rig.runtime.startCopy(batch([[data.length, inFile(file), inBuffer(target)]]));
  fs.closeSync(file);
  job.wait();
  expect(rig.holds(target, data)).toBe(true);
  expect(openDescriptors()).toHaveLength(openBefore);
});

test("closing a GPU stops its jobs, and leaves another's alone", async () => {
  using rig = new Rig();
  const buffer = rig.allocate(GPU, 4);
  const doomed = rig.runtime.startCopy(endlessCopy(rig));
  const bystander = rig.runtime.startCopy(endlessCopy(rig, OTHER_GPU));
  await until(() => doomed.bytesDone() > 0);

  rig.close(GPU);
  expect(thrownBy(() => doomed.wait())).toHaveProperty('kind', 'cancelled');
  const doneAtClose = bystander.bytesDone();
  await until(() => bystander.bytesDone() > doneAtClose + 64 * MiB);

  expect(() => rig.bytes(buffer, 4)).toThrow('closed');
  expect(() => rig.allocate(GPU, 4)).toThrow('closed');
  rig.runtime.free(buffer);
});

test('initialising makes the context that opening did not', async () => {
  using rig = new Rig();
  expect(rig.resources().contexts).toBe(0);
  await new Promise<void>((done) => rig.runtime.initialize(GPU, done));
  expect(rig.resources().contexts).toBe(1);
});
