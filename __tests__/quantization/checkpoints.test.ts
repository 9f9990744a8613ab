/** Loading floats into a quantised model, and saving and loading its packed weights. */
import { readdirSync, readFileSync } from 'node:fs';
import { cuda, device, Linear, loadModel, loadSafetensors } from 'module-device';
import { memoryStats, OutOfMemoryError, Parameter, quantizeModel, saveModel } from 'module-device';
import { saveSafetensors, Sequential, withEmptyWeights, zeros } from 'module-device';
import type { TransferProgress } from 'module-device';
import { expectDevice, expectNoLeaks, simulateCuda } from 'module-device/testing';
import { MIB } from '../../src/core/size';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { refusalOf, takeApart, useFolder } from '../support/files';
import { bytesOfState, emptyModel, floatModel, FORMATS, idsOn, logitsOf } from './models';
import { packedModel, Tiny } from './models';

const inFolder = useFolder();
const floats = () => inFolder('floats.safetensors');
const packed = () => inFolder('packed.safetensors');

beforeEach(() => saveModel(floatModel(), floats()));

describeEachDevice('loadModel into a quantised model', (target) => {
  test.each(FORMATS)('packs floats as %s, and reads back what saveModel wrote', async (format) => {
    const model = emptyModel(format);
    await loadModel(model, floats(), { device: target });
    expectDevice(model, target);
    expect(bytesOfState(model)).toEqual(bytesOfState(packedModel(format)));
    expect(model.head.weight).toBe(model.embed.weight);

    await saveModel(model, packed());
    const { entries } = takeApart(readFileSync(packed()));
    expect(entries['up.weight']).toMatchObject({ dtype: 'U8', shape: model.up.weight.shape });
    const again = emptyModel(format);
    await loadModel(again, packed(), { device: target });
    expect(logitsOf(again).toArray()).toEqual(logitsOf(model).toArray());
  });

  test.each([false, true])('replaces its weights, from bytes, with inPlace %p', async (inPlace) => {
    const model = packedModel('q8_0', 2).to(target);
    await loadModel(model, readFileSync(floats()), { inPlace });
    expectDevice(model, target);
    expect(bytesOfState(model)).toEqual(bytesOfState(packedModel()));
  });
});

test("dtype casts only the floats, after the file's own values are packed", async () => {
  const model = emptyModel();
  await loadModel(model, floats(), { dtype: 'bfloat16' });
  expect(bytesOfState(model)).toEqual(bytesOfState(packedModel().to('bfloat16')));
  expect(model.forward(idsOn()).dtype).toBe('bfloat16');
});

test.each([floatModel, packedModel])("dtype: 'auto' follows the floats of a %p", async (build) => {
  await saveModel(build().to('float16'), packed());
  const model = emptyModel();
  await loadModel(model, packed(), { dtype: 'auto' });
  expect(model.forward(idsOn()).dtype).toBe('float16');
});

test('a tie that the file has twice is packed once, and the last name wins if they differ', async () => {
  const tensors = await loadSafetensors(floats());
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation();
  const model = emptyModel();
  await saveSafetensors(new Map(tensors).set('head.weight', floatModel().head.weight), packed());
  await loadModel(model, packed());
  expect([bytesOfState(model), warn.mock.calls]).toEqual([bytesOfState(packedModel()), []]);

  await saveSafetensors(tensors.set('head.weight', floatModel(2).head.weight), packed());
  await loadModel(model, packed());
  expect(model.embed.weight.toBytes()).toEqual(packedModel('q8_0', 2).embed.weight.toBytes());
  expect(String(warn.mock.calls[0][0])).toContain('embed.weight differs from head.weight');
  warn.mockRestore();
});

test('a file in another form is a clear error', async () => {
  await saveModel(packedModel('q4_0'), packed());
  const other = await refusalOf(loadModel(emptyModel('q8_0'), packed()));
  expect(other.message).toContain(
    "embed.weight is packed as q4_0, but the model's is packed as q8_0",
  );
  const plain = await refusalOf(loadModel(new Tiny(), packed()));
  expect(plain.message).toContain("call quantizeModel(model, { format: 'q4_0' }) before the load");
  expect(() => packedModel().loadStateDict(floatModel().stateDict())).toThrow('Use loadModel()');

  for (const shape of [
    [64, 34],
    [64, 64],
  ]) {
    await saveSafetensors(floatModel().stateDict().set('up.weight', zeros(shape)), packed());
    const { message } = await refusalOf(loadModel(emptyModel(), packed()));
    expect(message).toContain("but the model's is a matrix of [64, 32] in q8_0");
  }
});

test('a weight that was replaced with floats is loaded as floats', async () => {
  const model = packedModel('q8_0', 2);
  model.up.weight = new Parameter(zeros([64, 32]));
  await loadModel(model, floats());
  expect(model.up.weight.toBytes()).toEqual(floatModel().up.weight.toBytes());
});

describe('a load of several slabs', () => {
  const build = () =>
    new Sequential(new Linear(4096, 300), new Linear(4096, 700), new Linear(32, 8));
  const buildEmpty = () => quantizeModel(withEmptyWeights(build), { format: 'q8_0' });
  const packedBytes = (300 + 700) * 128 * 34;
  const weightsOf = (model: Sequential) =>
    Buffer.concat(model.parameters().map((parameter) => parameter.cpu().toBytes()));

  let reference: Sequential;
  beforeEach(async () => {
    reference = build().to('bfloat16');
    await saveModel(reference, floats());
  });
  afterEach(() => reference.dispose());

  test('holds only one of them as floats, and reports its progress', async () => {
    using model = buildEmpty();
    const before = memoryStats('cpu').allocated;
    const reports: TransferProgress[] = [];
    let most = 0;
    const onProgress = (progress: TransferProgress) => {
      reports.push(progress);
      most = Math.max(most, memoryStats('cpu').allocated - before);
    };
    await loadModel(model, floats(), { onProgress });

    expect(most).toBeLessThan(packedBytes + 3 * MIB);
    const totalBytes = model.parameters().reduce((sum, { nbytes }) => sum + nbytes, 0);
    const counts = reports.map(({ bytes }) => bytes);
    expect(new Set(counts).size).toBeGreaterThan(5);
    expect(counts).toEqual(counts.toSorted((a, b) => a - b));
    expect(reports.at(-1)).toEqual({ bytes: totalBytes, totalBytes });
    expect(
      weightsOf(model).equals(
        weightsOf(quantizeModel(reference, { format: 'q8_0' }).to('float32')),
      ),
    ).toBe(true);
  });

  test('leaves the model empty and no file behind if it is aborted, or does not fit', async () => {
    using _simulation = simulateCuda({ memory: '3MiB' });
    const model = buildEmpty();
    await expectNoLeaks(async () => {
      const controller = new AbortController();
      const onProgress = ({ bytes }: TransferProgress) =>
        bytes > packedBytes + 8 * 34 && controller.abort();
      const spilling = { deviceMap: { '': 'disk' }, offloadDir: inFolder('offload') } as const;
      const options = { ...spilling, signal: controller.signal, onProgress };
      await expect(loadModel(model, floats(), options)).rejects.toThrow('aborted');
      await expect(loadModel(model, floats(), { device: 'cuda' })).rejects.toThrow(
        OutOfMemoryError,
      );
    });
    expectDevice(model, 'meta');
    expect([readdirSync(inFolder('offload')), cuda.memoryAllocated()]).toEqual([[], 0]);
  });
});

describeEachGpu('with a device map', (gpu) => {
  const deviceMap = { '': `${gpu}`, embed: 'cpu', head: 'cpu', up: 'disk' } as const;
  const expectWorks = (model: Tiny) => {
    expect(model.up.weight.device).toBe(device('meta'));
    expectClose(logitsOf(model), logitsOf(packedModel()), { atol: 2e-3 });
  };

  test('floats are packed into offloadDir, whose file goes with the model', async () => {
    const model = emptyModel();
    await expect(loadModel(model, floats(), { deviceMap })).rejects.toThrow('Pass offloadDir');
    await loadModel(model, floats(), { deviceMap, offloadDir: inFolder('offload') });
    expectWorks(model);

    await saveModel(model, packed());
    model.dispose();
    expect(readdirSync(inFolder('offload'))).toEqual([]);
    const again = emptyModel();
    await loadModel(again, packed(), { deviceMap });
    expectWorks(again);
    expect(bytesOfState(again.cpu())).toEqual(bytesOfState(packedModel()));
  });

  test('new values that are in no file keep a weight that was on disk on the CPU', async () => {
    await saveModel(packedModel('q8_0', 2), packed());
    for (const source of [floats(), readFileSync(floats())]) {
      const model = emptyModel();
      await loadModel(model, packed(), { deviceMap });
      await loadModel(model, source);
      expect([model.up.weight.device, model.device]).toEqual([device('cpu'), gpu]);
      expectClose(logitsOf(model), logitsOf(packedModel()), { atol: 2e-3 });
    }
  });

  test('a plan counts the packed sizes', async () => {
    const model = emptyModel('q4_0');
    const maxMemory = { [`${gpu}`]: 16_000, cpu: '1MiB' } as const;
    await loadModel(model, floats(), { deviceMap: 'auto', maxMemory });

    expect(new Set(model.parameters().map((each) => each.device))).toEqual(new Set([gpu]));
    expectClose(logitsOf(model), logitsOf(packedModel('q4_0')), { atol: 2e-3 });
  });
});
