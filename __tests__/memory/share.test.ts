import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import {
  arange,
  cuda,
  defineOperation,
  Linear,
  loadModel,
  memoryStats,
  ones,
  openSharedTensors,
  saveModel,
  SGD,
  shareTensors,
  tensor,
  tidy,
  zeros,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { simulator } from '../../src/native/simulator';
import { reclaimUnreachable } from '../../src/runtime/reclaim';
import { machineOf } from '../../src/testing/simulation';
import { describeEachCudaGpu, describeCpuAndCuda } from '../support/devices';
import { Thread } from '../support/threads';

const SHARED = 'shared with another thread';
const SPENT = 'It is spent';

const mapOf = (tensors: Record<string, Tensor>) => new Map(Object.entries(tensors));

// Starting a thread takes far longer than a test.
let thread: Thread;
beforeAll(() => void (thread = new Thread()));
afterEach(() => thread.disposeTensors());
afterAll(() => thread.worker.terminate());

describeCpuAndCuda('shared tensors', (device) => {
  test('are the same memory in another thread, with their ties and views', async () => {
    const whole = arange(0, 6, { device, dtype: 'int32' });
    const view = whole.reshape([2, 3]).transpose(0, 1).slice(0, 1, 3);
    const none = zeros([0], { device });
    using shared = shareTensors(mapOf({ whole, tied: whole, view, none }));
    await thread.open(JSON.parse(JSON.stringify(shared.ticket)) as never);

    const seen = await thread.run(({ md, tensors }) => {
      const first = tensors.get('whole') as Tensor;
      const memory = first.borrow();
      const { pointer } = memory;
      memory.dispose();
      const { allocated } = md.memoryStats(first.device);
      const added = md.tidy(() =>
        first.add(md.ones([6], { device: first.device, dtype: 'int32' })).toArray(),
      );
      return {
        keys: [...tensors.keys()],
        isTied: first === tensors.get('tied'),
        pointer,
        allocated,
        added,
      };
    });
    using memory = whole.borrow();
    expect(seen).toEqual({
      keys: ['whole', 'tied', 'view', 'none'],
      isTied: true,
      pointer: memory.pointer,
      allocated: 0,
      added: [1, 2, 3, 4, 5, 6],
    });
    expect(await thread.read('view')).toEqual(view.toArray());
    expect(await thread.read('none')).toEqual([]);
  });

  test('can be written until another thread has them, and again after', async () => {
    const values = zeros([2], { device });
    const one = ones([2], { device });
    using shared = shareTensors(mapOf({ values }));
    values.copyFrom(one);
    await thread.open(shared.ticket);
    expect(await thread.read('values')).toEqual([1, 1]);

    expect(() => values.copyFrom(tensor(3))).toThrow(SHARED);
    expect(() => tidy(() => values.slice(0, 0, 1).copyFrom(tensor(3)))).toThrow(SHARED);
    expect(() => values.borrow({ write: true })).toThrow(SHARED);
    const write = () =>
      thread.run(({ md, tensors }) => void tensors.get('values')?.copyFrom(md.tensor(4)));
    await expect(write()).rejects.toThrow(SHARED);
    expect(values.toArray()).toEqual([1, 1]);

    await thread.disposeTensors();
    expect(values.copyFrom(tensor(3)).toArray()).toEqual([3, 3]);

    await thread.open(shared.ticket);
    shared.dispose();
    values.dispose();
    await write();
    expect(await thread.read('values')).toEqual([4, 4]);
  });

  test('cannot be opened during a loan for writing', async () => {
    const [first, second] = [ones([2], { device }), ones([2], { device })];
    const memory = second.borrow({ write: true });
    using shared = shareTensors(mapOf({ first, second }));
    await expect(thread.open(shared.ticket)).rejects.toThrow('is writing to them');
    first.copyFrom(tensor(2));
    memory.dispose();
    await thread.open(shared.ticket);
    expect(await thread.read('first')).toEqual([2, 2]);
  });

  test('open as views of the originals in their own thread', () => {
    const values = zeros([2], { device });
    using shared = shareTensors(mapOf({ values }));
    openSharedTensors(shared.ticket).get('values')?.copyFrom(tensor(2));
    expect(values.toArray()).toEqual([2, 2]);
  });

  test.each(['dispose', 'terminate'])('go with the last handle, here by %s', async (ending) => {
    await using other = ending === 'terminate' ? new Thread() : undefined;
    const user = other ?? thread;
    reclaimUnreachable();
    const before = memoryStats(device).allocated;
    const held = () => memoryStats(device).allocated - before;
    const shared: ReturnType<typeof shareTensors>[] = [];
    tidy(() => void shared.push(shareTensors(mapOf({ values: ones([1024], { device }) }))));
    reclaimUnreachable();
    await user.open(shared[0].ticket);
    shared[0].dispose();
    await expect(user.open(shared[0].ticket)).rejects.toThrow(SPENT);

    tidy(() => void zeros([1024], { device }));
    expect(await user.read('values')).toEqual(new Array(1024).fill(1));
    expect(held()).toBe(4096);
    await (other ? other.worker.terminate() : user.disposeTensors());
    expect(held()).toBe(0);
  });

  test('refuse an optimizer and loadStateDict before either has changed anything', async () => {
    const layer = new Linear(2, 2).to(device);
    const weights = layer.weight.toArray();
    using shared = shareTensors(mapOf({ bias: layer.bias as Tensor }));
    await thread.open(shared.ticket);

    layer
      .forward(ones([1, 2], { device }))
      .sum()
      .backward();
    expect(() => new SGD(layer.parameters(), { lr: 1 }).step()).toThrow(SHARED);
    expect(() => layer.loadStateDict(new Linear(2, 2).stateDict())).toThrow(SHARED);
    expect(layer.weight.toArray()).toEqual(weights);
  });

  test('are not added into by backward(), even with one handle left', async () => {
    const made = [ones([2], { device })];
    const shared = shareTensors(mapOf({ gradient: made[0] }));
    await thread.open(shared.ticket);
    shared.dispose();
    const handOver = defineOperation({
      name: 'handOver',
      forward: (_context, input: Tensor) => input.clone(),
      backward() {
        using last = made.pop() as Tensor;
        return [last.detach()];
      },
    });
    const input = ones([2], { device });
    input.requiresGrad = true;
    const middle = input.mul(1);
    middle.mul(2).add(handOver(middle)).sum().backward();
    expect(input.grad?.toArray()).toEqual([3, 3]);
    expect(await thread.read('gradient')).toEqual([1, 1]);
  });
});

describeEachCudaGpu('shared tensors', (gpu) => {
  const PTX = `.version 7.0 .target sm_52 .address_size 64
    .visible .entry idle(.param .u64 a) { ret; }`;

  test('serve a custom kernel only if it says that it does not write them', async () => {
    const values = ones([2], { device: gpu });
    using shared = shareTensors(mapOf({ values }));
    await thread.open(shared.ticket);
    const geometry = { grid: 1, block: 1 };
    expect(() => cuda.loadKernel(PTX, 'idle').launch(geometry, values)).toThrow(SHARED);
    cuda.loadKernel(PTX, 'idle', { writes: [] }).launch(geometry, values);
  });

  test('are not reused while the kernels of the last thread still read them', async () => {
    const values = ones([256], { device: gpu });
    const shared = shareTensors(mapOf({ values }));
    await thread.open(shared.ticket);
    shared.dispose();
    values.dispose();
    await thread.run(({ tensors }) => {
      const opened = tensors.get('values') as Tensor;
      tensors.set('sum', opened.sum());
      opened.dispose();
    });
    zeros([256], { device: gpu }).toArray();
    expect(await thread.read('sum')).toBe(256);
  });
});

test('a load in place is refused whole, and keeps other threads out while it runs', async () => {
  const folder = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  const file = path.join(folder, 'model.safetensors');
  try {
    await saveModel(new Linear(2, 2), file);
    const layer = new Linear(2, 2);
    const weights = layer.weight.toArray();
    using shared = shareTensors(mapOf({ bias: layer.bias as Tensor }));
    await thread.open(shared.ticket);
    await expect(loadModel(layer, file, { inPlace: true })).rejects.toThrow(SHARED);
    expect(layer.weight.toArray()).toEqual(weights);
    await thread.disposeTensors();

    // The thread answers through shared memory, since the load goes on once this one yields.
    const answer = new Int32Array(new SharedArrayBuffer(4));
    let opening: Promise<void> | undefined;
    const onProgress = ({ bytes }: { bytes: number }) => {
      if (bytes === 0 || opening) return;
      const request = { ticket: shared.ticket, answer };
      opening = thread.run(({ md }, given) => {
        try {
          md.openSharedTensors(given.ticket);
        } finally {
          Atomics.store(given.answer, 0, 1);
          Atomics.notify(given.answer, 0);
        }
      }, request);
      opening.catch(() => {});
      Atomics.wait(answer, 0, 0);
    };
    await loadModel(layer, file, { inPlace: true, onProgress });
    await expect(opening).rejects.toThrow('is writing to them');
    await thread.open(shared.ticket);
  } finally {
    rmSync(folder, { recursive: true });
  }
});

test('they outlive the thread that made them, and its simulation, but its ticket does not', async () => {
  await using maker = new Thread();
  const ticket = await maker.run(({ md }) => {
    md.simulateCuda({ devices: 2 });
    const tensors = { host: md.ones([2 ** 16]), gpu: md.ones([8], { device: 'cuda:1' }).mul(3) };
    return md.shareTensors(new Map(Object.entries(tensors))).ticket;
  });
  const gpuCount = cuda.deviceCount();
  const opened = openSharedTensors(ticket);
  const [host, gpu] = opened.values();
  expect(
    gpu
      .add(ones([8], { device: 'cuda:1' }))
      .sum()
      .item(),
  ).toBe(32);

  await maker.worker.terminate();
  expect([host.sum().item(), gpu.sum().item()]).toEqual([2 ** 16, 24]);
  expect(cuda.deviceCount()).toBe(gpuCount);
  expect(() => openSharedTensors(ticket)).toThrow(SPENT);

  using again = shareTensors(mapOf({ host }));
  await thread.open(again.ticket);
  expect(await thread.run(({ tensors }) => tensors.get('host')?.sum().item())).toBe(2 ** 16);
});

test("the driver gets a dead thread's memory back with the last handle", async () => {
  using simulation = simulateCuda();
  const bytes = () => simulator().resources(machineOf(simulation)).allocatedBytes;
  using anchor = ones([1], { device: 'cuda' });
  using invitation = shareTensors(mapOf({ anchor }));
  const before = bytes();

  await using maker = new Thread();
  await maker.open(invitation.ticket);
  const ticket = await maker.run(
    ({ md }) => md.shareTensors(new Map([['big', md.empty([2 ** 22], { device: 'cuda' })]])).ticket,
  );
  const big = openSharedTensors(ticket).get('big') as Tensor;
  await maker.worker.terminate();
  expect(bytes() - before).toBe(2 ** 24);
  big.dispose();
  expect(bytes()).toBe(before);
});

test('a ticket is spent when its simulation ends, and what was opened stays', async () => {
  const simulation = simulateCuda();
  using shared = shareTensors(mapOf({ values: ones([2], { device: 'cuda' }) }));
  await thread.open(shared.ticket);
  simulation.dispose();
  expect(() => openSharedTensors(shared.ticket)).toThrow(SPENT);
  expect(await thread.read('values')).toEqual([1, 1]);
  await thread.disposeTensors();
  await expect(thread.open(shared.ticket)).rejects.toThrow(SPENT);
});

test('what is not a ticket of this process is refused', () => {
  using shared = shareTensors(mapOf({ values: ones([2]) }));
  const { ticket } = shared;
  expect(() => openSharedTensors({ ...ticket, id: 'made up' })).toThrow('was never issued');
  expect(() => openSharedTensors({ ...ticket, pid: ticket.pid + 1 })).toThrow('is from process');
  for (const other of [undefined, null, ticket.id, shared]) {
    expect(() => openSharedTensors(other as never)).toThrow('is not a ticket');
  }
});

test('what has no memory is refused', () => {
  expect(() => shareTensors(mapOf({ a: ones([2], { device: 'meta' }) }))).toThrow("'a' is on meta");
  expect(() => shareTensors({ a: ones([2]) } as never)).toThrow('expected a Map');
});
