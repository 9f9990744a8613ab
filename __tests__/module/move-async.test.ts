import {
  device,
  DisposedError,
  memoryStats,
  ModuleBusyError,
  tensor,
  type TransferProgress,
} from 'module-device';
import { describeEachGpu } from '../support/devices';
import { Leaf, tracked } from '../support/modules';

const CPU = device('cpu');

/** Options that run `action` once, when everything has been copied and nothing committed. */
function beforeCommit(action: () => unknown) {
  return {
    onProgress: ({ bytes, totalBytes }: TransferProgress) => bytes === totalBytes && action(),
  };
}

describeEachGpu('toAsync', (gpu) => {
  test('resolves to the module, reports progress, and has freed the old storage by then', async () => {
    const before = memoryStats(gpu).allocated;
    const model = tracked({ leaf: new Leaf(2 ** 22, 3) });
    const progress: number[] = [];
    const onProgress = ({ bytes, totalBytes }: TransferProgress) =>
      progress.push(bytes / totalBytes);

    expect(await model.toAsync(gpu, { onProgress })).toBe(model);
    expect([progress[0], progress.at(-1)]).toEqual([0, 1]);
    expect(progress).toEqual(progress.toSorted((a, b) => a - b));
    await model.toAsync('cpu');
    expect(memoryStats(gpu).allocated).toBe(before);
    expect([model.heard, model.leaf.weight.mean().item()]).toEqual([[String(gpu), 'cpu'], 3]);
  });

  test('leaves the module usable where it was until it commits', async () => {
    const model = tracked({ leaf: new Leaf() });
    const seen: unknown[] = [];
    await model.toAsync(
      gpu,
      beforeCommit(() => seen.push(model.device, model.leaf.weight.sum().item())),
    );
    expect([...seen, model.device]).toEqual([CPU, 4, gpu]);
  });

  test('copies again what was changed, replaced or added meanwhile', async () => {
    const before = memoryStats(gpu).allocated;
    const dropped = new Leaf(1);
    const model = tracked({ written: new Leaf(1), replaced: dropped });
    const added = tracked({ leaf: new Leaf(1, 7) });
    const edit = () => {
      model.written.weight.copyFrom(tensor([5]));
      Object.assign(model, { replaced: new Leaf(1, 6), added });
    };
    await model.toAsync(gpu, beforeCommit(edit));

    expect(model.parameters().map((each) => each.item())).toEqual([5, 6, 7]);
    expect([model.devices, dropped.weight.device, added.heard]).toEqual([
      [gpu],
      CPU,
      [String(gpu)],
    ]);
    expect(memoryStats(gpu).allocated - before).toBe(3 * 512);
  });

  test.each(['before the call', 'at once', 'in flight', 'at the last moment'])(
    'rolls back when it is aborted %s',
    async (when) => {
      const before = memoryStats(gpu).allocated;
      const model = tracked({ leaf: new Leaf(2 ** 22) });
      const controller = new AbortController();
      const abort = () => controller.abort(new Error('enough'));
      const onProgress = ({ bytes, totalBytes }: TransferProgress) => {
        if (when === 'in flight' && bytes === 0) queueMicrotask(abort);
        if (when === 'at the last moment' && bytes === totalBytes) abort();
      };

      if (when === 'before the call') abort();
      const move = model.toAsync(gpu, { signal: controller.signal, onProgress });
      if (when === 'at once') abort();
      await expect(move).rejects.toThrow('enough');
      expect([model.device, model.calls, memoryStats(gpu).allocated]).toEqual([CPU, [], before]);
      expect(model.to(gpu).device).toBe(gpu);
    },
  );

  test('rolls back when the module is disposed, or onProgress throws', async () => {
    const before = memoryStats(gpu).allocated;
    const model = tracked({ leaf: new Leaf() });
    const fail = () => {
      throw new Error('no bar');
    };
    await expect(model.toAsync(gpu, beforeCommit(fail))).rejects.toThrow('no bar');
    await expect(
      model.toAsync(
        gpu,
        beforeCommit(() => model.dispose()),
      ),
    ).rejects.toThrow(DisposedError);
    expect([model.calls, memoryStats(gpu).allocated]).toEqual([[], before]);
  });

  test('queues calls on overlapping trees, past one that fails', async () => {
    const model = tracked({ leaf: new Leaf() });
    const moves = [
      model.toAsync(gpu),
      model.toAsync(`${gpu.type}:99`),
      model.leaf.toAsync('cpu'),
      model.toAsync('meta'),
    ];
    const results = await Promise.allSettled(moves);
    expect(results.map(({ status }) => status)).toEqual([
      'fulfilled',
      'rejected',
      'fulfilled',
      'fulfilled',
    ]);
    expect(model.heard).toEqual([String(gpu), 'cpu', 'meta']);
  });

  test('keeps the order of the queue when a call in the middle is aborted', async () => {
    const model = tracked({ leaf: new Leaf() });
    const controller = new AbortController();
    const moves = [model.toAsync(gpu), model.toAsync('meta', { signal: controller.signal })];
    moves.push(model.toAsync('cpu'));
    controller.abort();
    await Promise.allSettled(moves);
    expect(model.heard).toEqual([String(gpu), 'cpu']);
  });

  test('is not disturbed by, and does not disturb, a cycle in another tree', async () => {
    const broken = tracked({ leaf: new Leaf() });
    const move = broken.toAsync(gpu);
    Object.assign(broken, { self: broken });
    expect(tracked({ leaf: new Leaf() }).to(gpu).device).toBe(gpu);
    await expect(move).rejects.toThrow(/makes a cycle/);
  });

  test('makes every overlapping tree busy, and no other', async () => {
    const child = tracked({ leaf: new Leaf() });
    const parent = tracked({ child, sibling: new Leaf() });
    const tied = tracked({ weight: child.leaf.weight });
    const move = child.toAsync(gpu);

    for (const busy of [child, child.leaf, parent, tied]) {
      expect(() => busy.cpu()).toThrow(ModuleBusyError);
      expect(() => busy.loadStateDict(busy.stateDict())).toThrow(ModuleBusyError);
    }
    parent.sibling.to(gpu);
    await move;
    expect([parent.devices, tied.heard]).toEqual([[gpu], [String(gpu)]]);
  });

  test('rejects bad arguments, and never throws them', async () => {
    const model = new Leaf();
    await expect(model.toAsync('gpu')).rejects.toThrow(TypeError);
    await expect(model.toAsync(gpu, { onprogress: 1 } as never)).rejects.toThrow(/'onProgress'/);
    await expect(model.toAsync(gpu, { signal: 1 } as never)).rejects.toThrow(/AbortSignal/);
  });
});
