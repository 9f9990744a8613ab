import { appendFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import {
  beforeDeviceTransfer,
  cuda,
  CudaError,
  device,
  DeviceCompatibilityError,
  DeviceUnavailableError,
  DisposedError,
  loadModel,
  memoryStats,
  Module,
  module_device,
  ModuleBusyError,
  OutOfMemoryError,
  saveModel,
  saveSafetensors,
  tensor,
  withEmptyWeights,
  zeros,
  type Device,
  type TransferProgress,
} from 'module-device';
import { expectDevice, expectNoLeaks, simulateCuda } from 'module-device/testing';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { entry, floatBytes, rawFile, refusalOf, useFolder, vectorFile } from '../support/files';
import { lastValuesOf, stateOf, Tiny, Weight, weights } from './models';

const at = useFolder();
const file = () => at('model.safetensors');
const emptyTiny = () => withEmptyWeights(() => new Tiny());
const MIB_OF_FLOATS = 2 ** 18;

let saved: Tiny;
beforeEach(async () => {
  saved = new Tiny(7);
  await saveModel(saved, file());
});

function saveEdited(edit: (tensors: ReturnType<Tiny['stateDict']>) => unknown) {
  const tensors = saved.stateDict();
  edit(tensors);
  return saveSafetensors(tensors, file());
}

describeEachDevice('loadModel', (target) => {
  test("keeps the model's device, and its tensors' identities and ties", async () => {
    const model = new Tiny().to(target);
    const parameters = model.parameters();
    expect(await loadModel(model, file())).toEqual({ missingKeys: [], unexpectedKeys: [] });
    expect(stateOf(model)).toEqual(stateOf(saved));
    expectDevice(model, target);
    expect(model.parameters().every((found, index) => found === parameters[index])).toBe(true);
    expect(model.head.weight).toBe(model.embedding.weight);
  });

  test('fills an empty model, whose computed buffer and ties survive', async () => {
    const model = emptyTiny();
    await loadModel(model, at(), { device: target });
    expect(stateOf(model)).toEqual(stateOf(saved));
    expect(model.buffers().map((buffer) => buffer.device)).toEqual(Array(4).fill(target));
    expect(model.devices).toEqual([target]);
    expect(model.head.weight).toBe(model.embedding.weight);
    expect(model.body.weight.requiresGrad).toBe(true);
  });

  test("keeps the model's dtype, whatever the file's", async () => {
    const model = new Tiny().to({ device: target, dtype: 'bfloat16' });
    await loadModel(model, file());
    expect(model.body.weight.dtype).toBe('bfloat16');
    expect(stateOf(model)).toEqual(stateOf(saved.to('bfloat16')));
  });

  test('casts with dtype, except integers and buffers that keep theirs', async () => {
    const model = emptyTiny();
    await loadModel(model, file(), { device: target, dtype: 'float16' });
    const { body, positions, angles, steps } = model;
    expect([body.weight, positions, angles, steps].map(({ dtype }) => dtype)).toEqual([
      'float16',
      'float16',
      'float32',
      'int64',
    ]);
    expect(stateOf(model)).toEqual(stateOf(saved.to('float16')));
  });

  test('reports progress up to the total, over many shards', async () => {
    await saveModel(weights(40, 100, 2), at('many'), { maxShardSize: 400 });
    const model = weights(40, 100, 1);
    const reports: TransferProgress[] = [];
    const onProgress = (progress: TransferProgress) => reports.push(progress);
    await loadModel(model, at('many'), { device: target, onProgress });
    expect(lastValuesOf(model)).toEqual(Array(40).fill(2));
    const counts = reports.map(({ bytes }) => bytes);
    expect(counts).toEqual(counts.toSorted((a, b) => a - b));
    expect(reports.at(-1)).toEqual({ bytes: 16_000, totalBytes: 16_000 });
  });

  test('frees the old weights at once', async () => {
    await saveModel(weights(3, 1000, 2), file());
    const model = weights(3, 1000, 1).to(target);
    await expectNoLeaks(() => loadModel(model, file()));
    expect(lastValuesOf(model)).toEqual([2, 2, 2]);
  });
});

describe('keys', () => {
  test('an empty model goes to the CPU unless told', async () => {
    const model = emptyTiny();
    await loadModel(model, file());
    expect(model.devices).toEqual([device('cpu')]);
  });

  test('any one name of a tie is enough, and _dummy may be absent', async () => {
    await saveEdited((tensors) => tensors.delete('embedding.weight') && tensors.delete('_dummy'));
    const model = emptyTiny();
    await loadModel(model, file());
    expect(stateOf(model)).toEqual(stateOf(saved));
  });

  test('missing and unexpected keys are listed, or with strict: false returned', async () => {
    await saveEdited((tensors) => tensors.set('extra', zeros([1])).delete('body.bias'));
    const model = new Tiny();
    const before = stateOf(model);
    const { message } = await refusalOf(loadModel(model, file()));
    expect(message).toMatch('missing keys: body.bias; unexpected keys: extra');
    expect(stateOf(model)).toEqual(before);

    const result = await loadModel(model, file(), { strict: false });
    expect(result).toEqual({ missingKeys: ['body.bias'], unexpectedKeys: ['extra'] });
    expect(stateOf(model)).toEqual({ ...stateOf(saved), 'body.bias': before['body.bias'] });
  });

  test('a prefix that differs gets a hint, and mapKey mends it', async () => {
    const prefixed = [...saved.stateDict()].map(([key, value]) => [`net.${key}`, value] as const);
    await saveSafetensors(new Map(prefixed), file());
    const model = emptyTiny();
    const { message } = await refusalOf(loadModel(model, file()));
    expect(message).toMatch("mapKey: (key) => key.replace('net.', '')");
    await loadModel(model, file(), { mapKey: (key) => key.replace('net.', '') });
    expect(stateOf(model)).toEqual(stateOf(saved));
  });

  test('mapKey skips a tensor of an unsupported dtype, in a file of over 4 GiB', async () => {
    const hole = 2 ** 32 + 4;
    const weight = entry('F32', [2], hole, hole + 8);
    writeFileSync(file(), rawFile({ hole: entry('F8_E8M0', [hole], 0, hole), weight }));
    truncateSync(file(), statSync(file()).size + hole);
    appendFileSync(file(), floatBytes(3, 4));

    const model = new Weight(zeros([2]));
    expect((await refusalOf(loadModel(model, file()))).message).toMatch('unsupported dtype');
    await loadModel(model, file(), { mapKey: (key) => (key === 'hole' ? undefined : key) });
    expect(model.weight.toArray()).toEqual([3, 4]);
  });

  test('mapKey may not give two keys one name', async () => {
    writeFileSync(file(), vectorFile({ a: [1], b: [2] }));
    const loading = loadModel(new Weight(zeros([1])), file(), { mapKey: () => 'weight' });
    expect((await refusalOf(loading)).message).toMatch('weight for both a and b');
  });

  test('a load that would leave a parameter on meta names it', async () => {
    await saveEdited((tensors) => tensors.delete('body.bias'));
    const model = emptyTiny();
    const error = await refusalOf(loadModel(model, file(), { strict: false }));
    expect(error.message).toMatch('would leave body.bias on meta');
    expect(model.body.weight.device).toBe(device('meta'));
  });

  test("so does one that would leave a computed buffer there, after to('meta')", async () => {
    const error = await refusalOf(loadModel(new Tiny().to('meta'), file()));
    expect(error.message).toMatch(/would leave positions on meta.*withEmptyWeights/);
  });
});

describe('a load that fails changes nothing', () => {
  let model: Tiny;
  let before: object;
  beforeEach(() => {
    model = new Tiny();
    before = stateOf(model);
  });
  afterEach(() => {
    expect(stateOf(model)).toEqual(before);
    expectDevice(model, 'cpu');
  });

  test.each([false, true])('for a wrong shape, with inPlace %s', async (inPlace) => {
    await saveEdited((tensors) => tensors.set('body.bias', zeros([2, 2])));
    const error = await refusalOf(loadModel(model, file(), { inPlace }));
    expect(error.message).toMatch("body.bias has the shape [2, 2], but the model's has [4]");
    expect(error).toMatchObject({ file: file(), key: 'body.bias' });
  });

  test.each([
    ['is missing', (shard: string) => rmSync(shard)],
    ['is truncated', (shard: string) => truncateSync(shard, statSync(shard).size - 1)],
  ])('when the last shard %s', async (cause, damage) => {
    await saveModel(saved, at('shards'), { maxShardSize: 100 });
    const shard = at('shards', 'model-00002-of-00002.safetensors');
    damage(shard);
    const error = await refusalOf(loadModel(model, at('shards'), { inPlace: true }));
    expect(error.message).toMatch(cause);
    expect(error.file).toBe(shard);
  });

  test('when the file is cut after its header was read', async () => {
    const onProgress = () => truncateSync(file(), 20);
    await expectNoLeaks(async () => {
      const error = await refusalOf(loadModel(model, file(), { onProgress }));
      expect(error.message).toMatch('the file has changed (it is truncated)');
    });
  });

  test('when it is aborted, even at the very end', async () => {
    const controller = new AbortController();
    const onProgress = ({ bytes, totalBytes }: TransferProgress) => {
      if (bytes === totalBytes) controller.abort('enough');
    };
    const loading = loadModel(model, file(), { signal: controller.signal, onProgress });
    await expect(loading).rejects.toBe('enough');
  });

  test('when the GPU is missing or fails', async () => {
    using simulation = simulateCuda();
    await expect(loadModel(model, file(), { device: 1 })).rejects.toThrow(DeviceUnavailableError);
    using _fault = simulation.fail('copy');
    await expect(loadModel(model, file(), { device: 0 })).rejects.toThrow(CudaError);
    expect(cuda.memoryAllocated()).toBe(0);
  });

  test.each([
    [{ strict: 'no' }, /strict must be true or false/],
    [{ inplace: true }, /Write 'inPlace'/],
    [{ mapKey: {} }, /mapKey must be a function/],
    [{ mapKey: () => null }, /mapKey gave null/],
    [{ dtype: 'int8' }, /cannot be cast to int8/],
    [{ device: 'meta' }, /meta holds no data/],
    [{ signal: true }, /must be an AbortSignal/],
    [{ maxMemory: { cpu: 1 } }, /maxMemory does nothing without a map/],
    [{ deviceMap: 'auto', device: 'cpu' }, /deviceMap and device both/],
    [{ deviceMap: 'auto', inPlace: true }, /deviceMap and inPlace both/],
    [{ deviceMap: { '': 'gpu' } }, /no device for weights/],
    [null, /the options must be an object/],
  ])('for the options %j', async (options, message) => {
    const loading = loadModel(model, file(), options as never);
    await expect(loading).rejects.toThrow(TypeError);
    await expect(loading).rejects.toThrow(message);
  });
});

describe('capacity', () => {
  beforeEach(() => saveModel(weights(3, MIB_OF_FLOATS, 2), file()));

  test('over real weights the error names inPlace, which then fits', async () => {
    using _simulation = simulateCuda({ memory: '4MiB' });
    const model = weights(3, MIB_OF_FLOATS, 1).cuda();
    const loading = loadModel(model, file());
    await expect(loading).rejects.toThrow(OutOfMemoryError);
    await expect(loading).rejects.toThrow('inPlace: true');
    expect(lastValuesOf(model)).toEqual([1, 1, 1]);

    await loadModel(model, file(), { inPlace: true });
    expect(lastValuesOf(model)).toEqual([2, 2, 2]);
  });

  test('an empty model that does not fit stays empty, and nothing is read', async () => {
    using simulation = simulateCuda({ memory: '2MiB' });
    const model = withEmptyWeights(() => weights(3, MIB_OF_FLOATS, 1));
    await expect(loadModel(model, file(), { device: 0 })).rejects.toThrow("deviceMap: 'auto'");
    expectDevice(model, 'meta');
    expect([cuda.memoryReserved(), simulation.stats().uploads]).toEqual([0, 0]);

    await loadModel(model, file(), { device: 0, dtype: 'float16' });
    expect(lastValuesOf(model)).toEqual([2, 2, 2]);
  });
});

describeEachGpu('a load is a move', (gpu) => {
  test('hooks run once, see the new values, and only if the device changed', async () => {
    const model = emptyTiny();
    const seen: unknown[] = [];
    model.registerTransferHook((_model, where) => seen.push([where, model.steps.item()]));
    await loadModel(model, file(), { device: gpu });
    await loadModel(model, file());
    expect(seen).toEqual([[gpu, 7]]);
  });

  test('the compatibility check and a before-hook can refuse it', async () => {
    @module_device({ compatibilityCheck: (_model, where) => where !== gpu })
    class Picky extends Module {
      declare readonly device: Device;
      inner = withEmptyWeights(() => new Weight(zeros([1])));

      @beforeDeviceTransfer
      refuse() {
        throw new Error('not now');
      }
    }
    writeFileSync(file(), vectorFile({ 'inner.weight': [1] }));
    const model = new Picky();
    const toGpu = loadModel(model, file(), { device: gpu });
    await expect(toGpu).rejects.toThrow(DeviceCompatibilityError);
    await expect(loadModel(model, file())).rejects.toThrow('not now');
    expect(model.device).toBe(device('meta'));
  });

  test('gradients come along', async () => {
    const model = new Tiny();
    model
      .forward(tensor([1], { dtype: 'int32' }))
      .sum()
      .backward();
    const gradient = model.body.bias?.grad?.toArray();
    await loadModel(model, file(), { device: gpu });
    expect(model.body.bias?.grad?.device).toBe(gpu);
    expect(model.body.bias?.grad?.toArray()).toEqual(gradient);
  });

  test('a load and a move exclude each other, and toAsync queues', async () => {
    const model = new Tiny();
    const moving = model.toAsync(gpu);
    await expect(loadModel(model, file())).rejects.toThrow(ModuleBusyError);
    await moving;

    const loading = loadModel(model, file());
    expect(() => model.cpu()).toThrow(ModuleBusyError);
    await Promise.all([loading, model.toAsync('cpu')]);
    expectDevice(model, 'cpu');
    expect(stateOf(model)).toEqual(stateOf(saved));
  });

  test('disposing the model rolls it back', async () => {
    const model = emptyTiny();
    const allocated = memoryStats(gpu).allocated;
    const loading = loadModel(model, file(), { device: gpu, onProgress: () => model.dispose() });
    await expect(loading).rejects.toThrow(DisposedError);
    expect(memoryStats(gpu).allocated).toBeLessThanOrEqual(allocated);
  });
});
