import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import {
  arange,
  device,
  full,
  memoryStats,
  ones,
  tensor,
  toDevice,
  type Transfer,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { DTYPES } from '../../src/core/dtype';
import { describeEachGpu } from '../support/devices';
import { Leaf, tracked } from '../support/modules';

describeEachGpu('moving a tensor', (gpu) => {
  test.each(DTYPES)('keeps %s values there and back', (dtype) => {
    const original = tensor([0, 1, 1], { dtype });
    const moved = original.to(gpu);
    expect([moved.device, original.device]).toEqual([gpu, device('cpu')]);
    expect(moved.cpu().toTypedArray()).toEqual(original.toTypedArray());
  });

  test('casts on the way', () => {
    const moved = tensor([1.0001, 70000]).to({ device: gpu, dtype: 'float16' });
    expect([moved.dtype, moved.toArray()]).toEqual(['float16', [1, Infinity]]);
  });

  test('takes only the elements of a strided view', () => {
    const before = memoryStats(gpu).allocated;
    const column = arange(0, 3000).reshape([3, 1000]).slice(1, 1, 2).to(gpu);
    expect(memoryStats(gpu).allocated - before).toBe(512);
    expect(column.toArray()).toEqual([[1], [1001], [2001]]);
  });

  test('never shows a partly written value after an asynchronous copy to the CPU', async () => {
    using source = full([3_000_000], 7, { device: gpu });
    using arrived = await source.toAsync('cpu');
    expect((arrived.toTypedArray() as Float32Array).every((value) => value === 7)).toBe(true);
  });

  test('may be disposed while its asynchronous copy is under way', async () => {
    const source = ones([4]);
    const copies = Promise.all([source.toAsync(gpu), source.toAsync('cpu')]);
    source.dispose();
    for (const copy of await copies) expect(copy.toArray()).toEqual([1, 1, 1, 1]);
  });

  test('leaves nothing on the GPU when its asynchronous copy is aborted', async () => {
    const before = memoryStats(gpu).allocated;
    const controller = new AbortController();
    const options = { signal: controller.signal, onProgress: () => controller.abort() };
    await expect(ones([4]).toAsync(gpu, options)).rejects.toMatchObject({ name: 'AbortError' });
    expect(memoryStats(gpu).allocated).toBe(before);
  });

  test('toDevice moves nested tensors, and leaves the original as it was', () => {
    const shared = ones([1]);
    const batch = { id: 'a', rows: [shared, 3], byName: new Map([['x', shared]]), at: new Date() };
    const moved = toDevice(batch, gpu);
    expect(moved.byName.get('x')?.device).toBe(gpu);
    expect(moved.rows).toEqual([moved.byName.get('x'), 3]);
    expect([moved.id, moved.at]).toEqual([batch.id, batch.at]);
    expect(batch.rows[0]).toBe(shared);
    expect(shared.device).toBe(device('cpu'));
  });

  test('publishes each transfer on the diagnostics channel', () => {
    const messages: unknown[] = [];
    const listen = (message: unknown) => messages.push(message);
    const model = tracked({ leaf: new Leaf(8) });
    subscribe('module-device:transfer', listen);
    ones([2]).to(gpu).to('float16');
    model.to(gpu).to(gpu).to('float16');
    unsubscribe('module-device:transfer', listen);

    const common = { from: [device('cpu')], to: [gpu], milliseconds: expect.any(Number) as number };
    expect(messages).toEqual([
      { ...common, bytes: 8 },
      { ...common, bytes: 32, module: model },
    ]);
  });

  test('publishes a copy in place that crosses devices, and a cache that moves alone', () => {
    const sizes: number[] = [];
    const listen = (message: unknown) => sizes.push((message as Transfer).bytes);
    const model = tracked({ leaf: new Leaf(8) }).to(gpu);
    subscribe('module-device:transfer', listen);
    model.loadStateDict(tracked({ leaf: new Leaf(8) }).stateDict());
    model.leaf.weight.copyFrom(ones([1])).copyFrom(ones([1], { device: gpu }));
    Object.assign(model, { cache: ones([3]) }).to(gpu);
    unsubscribe('module-device:transfer', listen);
    expect(sizes).toEqual([32, 4, 12]);
  });
});

test.each([true, false])('a tensor crosses between GPUs when peer access is %p', (peerAccess) => {
  using simulation = simulateCuda({ devices: 2, peerAccess });
  const crossed = arange(0, 3).cuda(0).cuda(1);
  expect(simulation.stats().peerCopies).toBe(peerAccess ? 1 : 0);
  expect([String(crossed.device), crossed.toArray()]).toEqual(['cuda:1', [0, 1, 2]]);
});
