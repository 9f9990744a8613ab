import { existsSync, truncateSync, writeFileSync } from 'node:fs';
import {
  Linear,
  loadModel,
  ModuleBusyError,
  OutOfMemoryError,
  saveModel,
  saveSafetensors,
  Sequential,
  SGD,
  tensor,
  withEmptyWeights,
  zeros,
  type TransferProgress,
} from 'module-device';
import { expectDevice, simulateCuda } from 'module-device/testing';
import { describeEachDevice } from '../support/devices';
import { refusalOf, useFolder, vectorFile } from '../support/files';
import { thrownBy } from '../support/modules';
import { lastValuesOf, stateOf, Weight, weights } from './models';

const at = useFolder();
const file = () => at('model.safetensors');

describeEachDevice('a load with inPlace', (device) => {
  test('is seen by other handles, which an ordinary load leaves behind', async () => {
    const model = new Weight(zeros([1], { device }));
    const handle = model.weight.detach();
    writeFileSync(file(), vectorFile({ weight: [1] }));
    await loadModel(model, file(), { inPlace: true });
    writeFileSync(file(), vectorFile({ weight: [2] }));
    await loadModel(model, file());
    expect([handle.item(), model.weight.item()]).toEqual([1, 2]);
  });

  test('casts, and writes through a strided view without touching its gaps', async () => {
    const base = zeros([2, 3], { device, dtype: 'float16' });
    const model = new Weight(base.slice(1, 0, 2).transpose(0, 1));
    const weight = tensor([1, 2, 3, 4], { shape: [2, 2] });
    await saveSafetensors(new Map([['weight', weight]]), file());
    await loadModel(model, file(), { inPlace: true });
    expect(base.toArray()).toEqual([
      [1, 3, 0],
      [2, 4, 0],
    ]);
  });

  test('stages what it cannot overwrite, under one count of progress', async () => {
    const saved = new Sequential(new Linear(2, 2), new Linear(2, 2));
    await saveModel(saved, file());
    const emptyLayer = withEmptyWeights(() => new Linear(2, 2));
    const model = new Sequential(new Linear(2, 2, { device }), emptyLayer);
    const reports: TransferProgress[] = [];
    const onProgress = (progress: TransferProgress) => reports.push(progress);
    await loadModel(model, file(), { device, inPlace: true, onProgress });
    expect(stateOf(model)).toEqual(stateOf(saved));
    expectDevice(model, device);
    expect(reports).toEqual([0, 24, 48].map((bytes) => ({ bytes, totalBytes: 48 })));
  });

  test('says which tensors it overwrote when a read fails half-way', async () => {
    await saveModel(weights(4, 10, 2), at(), { maxShardSize: 80 });
    const model = weights(4, 10, 1).to(device);
    const shard = at('model-00002-of-00002.safetensors');
    const onProgress = ({ bytes }: TransferProgress) => {
      if (bytes > 0) truncateSync(shard, 20);
    };
    const error = await refusalOf(loadModel(model, at(), { inPlace: true, onProgress }));
    expect(error.message).toMatch(/truncated.*; overwritten: 0\.weight, 1\.weight\. /);
    expect(error).toMatchObject({ file: shard, overwrittenKeys: ['0.weight', '1.weight'] });
    expect(lastValuesOf(model)).toEqual([2, 2, 1, 1]);
  });

  test('says so too when it is aborted half-way', async () => {
    await saveModel(weights(2, 10, 2), at(), { maxShardSize: 40 });
    const controller = new AbortController();
    const onProgress = ({ bytes }: TransferProgress) => {
      if (bytes > 0) controller.abort('enough');
    };
    const options = { inPlace: true, signal: controller.signal, onProgress };
    const error = await refusalOf(loadModel(weights(2, 10, 1).to(device), at(), options));
    expect(error).toMatchObject({ cause: 'enough', overwrittenKeys: ['0.weight'] });
  });

  test('refuses to compute with, read or change a model that is half loaded', async () => {
    await saveModel(weights(2, 1, 2), at(), { maxShardSize: 4 });
    const model = weights(2, 1, 1).to(device);
    const [first, second] = model.parameters();
    first.add(second).backward();
    const optimizer = new SGD([second, first], { lr: 1 });
    const uses = [
      () => second.add(first),
      () => first.item(),
      () => first.to('float16'),
      () => second.copyFrom(first),
      () => first.copyFrom(tensor([5])),
      () => optimizer.step(),
    ];
    const errors: unknown[] = [];
    const onProgress = ({ bytes }: TransferProgress) => {
      if (bytes !== 4) return;
      errors.push(...uses.map(thrownBy));
      expect(second.item()).toBe(1);
      expectDevice(model, device);
    };
    await loadModel(model, at(), { inPlace: true, onProgress });
    expect(errors).toEqual(uses.map(() => expect.any(ModuleBusyError) as unknown));
    expect(String(errors[0])).toMatch(/0\.weight is busy.*in place\. Await the load/);
    expect(lastValuesOf(model)).toEqual([2, 2]);
  });

  test.each([8, 12])('refuses a save after %d of 12 bytes, which would be torn', async (due) => {
    await saveModel(weights(3, 1, 2), at(), { maxShardSize: 4 });
    const model = weights(3, 1, 1).to(device);
    // A tensor that changes dtype is staged, and is old until the very end.
    model.at(2).to('float16');
    const saves: Promise<unknown>[] = [];
    const save = () => [saveModel(model, at('a')), saveSafetensors(model.stateDict(), at('b'))];
    const onProgress = ({ bytes }: TransferProgress) => {
      if (bytes === due) saves.push(Promise.resolve().then(() => Promise.allSettled(save())));
    };
    await loadModel(model, at(), { dtype: 'float32', inPlace: true, onProgress });
    const refusal = { reason: { code: 'ERR_MODULE_BUSY' } };
    expect(await saves[0]).toMatchObject([refusal, refusal]);
    expect([existsSync(at('a')), existsSync(at('b'))]).toEqual([false, false]);
  });

  test('does not reach into a save that is still under way', async () => {
    await saveModel(weights(2, 3_000_000, 2), file());
    const model = weights(2, 3_000_000, 1).to(device);
    await Promise.all([saveModel(model, at('old')), loadModel(model, file(), { inPlace: true })]);
    await loadModel(model, at('old'));
    expect(lastValuesOf(model)).toEqual([1, 1]);
  });
});

describe('a load with inPlace on a GPU', () => {
  test('overwrites nothing until what it must stage has found room', async () => {
    using _simulation = simulateCuda({ memory: '2MiB' });
    await saveModel(weights(2, 300_000, 2), file());
    const model = weights(2, 300_000, 1);
    model.at(0).cuda();
    const loading = loadModel(model, file(), { device: 0, inPlace: true });
    await expect(loading).rejects.toThrow(OutOfMemoryError);
    expect(lastValuesOf(model)).toEqual([1, 1]);
  });

  test('names the tensors that a failed copy may have spoilt', async () => {
    using simulation = simulateCuda();
    await saveModel(weights(2, 10, 2), at(), { maxShardSize: 40 });
    const model = weights(2, 10, 1).cuda();
    using _fault = simulation.fail('copy', { after: 1 });
    const error = await refusalOf(loadModel(model, at(), { inPlace: true }));
    expect(error.message).toMatch('overwritten: 0.weight; perhaps partly overwritten: 1.weight');
  });
});
