import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import {
  DisposedError,
  Linear,
  loadModel,
  loadSafetensors,
  Module,
  module_device,
  saveModel,
  tensor,
  withEmptyWeights,
  type Device,
} from 'module-device';
import { describeEachDevice } from '../support/devices';
import { keysInFile, refusalOf, takeApart, useFolder } from '../support/files';
import { lastValuesOf, stateOf, Tiny, weights } from './models';

const at = useFolder();
const file = () => at('model.safetensors');
const INDEX = 'model.safetensors.index.json';
const shardName = (number: number, count: number) =>
  `model-0000${number}-of-0000${count}.safetensors`;

describeEachDevice('saveModel', (device) => {
  test.each([undefined, 64])('round-trips with maxShardSize %s', async (maxShardSize) => {
    const saved = new Tiny(3).to(device);
    await saveModel(saved, at('checkpoint'), { maxShardSize });
    const model = withEmptyWeights(() => new Tiny());
    await loadModel(model, at('checkpoint'));
    expect(stateOf(model)).toEqual(stateOf(saved));
  });

  test('writes the values of the call, whatever then happens to the model', async () => {
    const model = weights(3, 10, 1).to(device);
    const saving = saveModel(model, at(), { maxShardSize: 40 });
    model.at(2).weight.copyFrom(tensor(5));
    model.to({ device: 'cpu', dtype: 'float16' }).dispose();
    await saving;

    const loaded = [...(await loadSafetensors(at())).values()];
    expect(loaded.map((values) => values.toArray())).toEqual(Array(3).fill(Array(10).fill(1)));
  });
});

describe('what is written', () => {
  test('a tie once under its first name, and no buffer that is not persistent', async () => {
    await saveModel(new Tiny(), file());
    expect(keysInFile(file())).toEqual([
      '_dummy',
      'angles',
      'steps',
      'embedding.weight',
      'body.weight',
      'body.bias',
    ]);
  });

  test('no _dummy with persistentDummy: false', async () => {
    @module_device({ persistentDummy: false })
    class Plain extends Module {
      declare readonly device: Device;
      fc = new Linear(1, 1);
    }
    await saveModel(new Plain(), file());
    expect(keysInFile(file())).toEqual(['fc.weight', 'fc.bias']);
  });

  test('shards within the size, and an index, under the names that transformers uses', async () => {
    await saveModel(weights(3, 250, 1), at('new', 'folder'), {
      maxShardSize: '2KB',
      metadata: { epoch: '3' },
    });
    const [first, second] = [shardName(1, 2), shardName(2, 2)];
    expect(readdirSync(at('new', 'folder')).sort()).toEqual([first, second, INDEX]);
    expect(JSON.parse(readFileSync(at('new', 'folder', INDEX), 'utf8'))).toEqual({
      metadata: { total_size: 3000 },
      weight_map: { '0.weight': first, '1.weight': first, '2.weight': second },
    });
    const { metadata } = takeApart(readFileSync(at('new', 'folder', second)));
    expect(metadata).toEqual({ format: 'pt', epoch: '3' });
  });

  test("a folder ends with only the last checkpoint's files, and the user's", async () => {
    writeFileSync(at('adapter.safetensors'), '');
    const layouts: [number | undefined, string[]][] = [
      [1, [shardName(1, 3), shardName(2, 3), shardName(3, 3), INDEX]],
      [8, [shardName(1, 2), shardName(2, 2), INDEX]],
      [8, [shardName(1, 2), shardName(2, 2), INDEX]],
      [12, ['model.safetensors']],
      [8, [shardName(1, 2), shardName(2, 2), INDEX]],
      [undefined, ['model.safetensors']],
    ];
    for (const [value, [maxShardSize, names]] of layouts.entries()) {
      await saveModel(weights(3, 1, value), at(), { maxShardSize });
      expect(readdirSync(at()).sort()).toEqual(['adapter.safetensors', ...names]);
      const model = weights(3, 1, -1);
      await loadModel(model, at());
      expect(lastValuesOf(model)).toEqual([value, value, value]);
    }
  });

  test('a path that ends in a slash is a folder', async () => {
    await saveModel(new Tiny(), at('new/'));
    expect(readdirSync(at('new'))).toEqual(['model.safetensors']);
  });

  test('overlapping saves to a folder leave the last one', async () => {
    const save = (value: number) => saveModel(weights(3, 1, value), at(), { maxShardSize: 4 });
    await Promise.all([save(1), save(2), save(3)]);
    const model = weights(3, 1, 0);
    await loadModel(model, at());
    expect(lastValuesOf(model)).toEqual([3, 3, 3]);
  });
});

describe('saveModel refuses, and writes nothing for', () => {
  afterEach(() => expect(readdirSync(at())).toEqual([]));

  test('an empty model or a disposed one', async () => {
    const emptyModel = withEmptyWeights(() => new Tiny());
    const error = await refusalOf(saveModel(emptyModel, at('folder'), { maxShardSize: 8 }));
    expect(error.message).toMatch('embedding.weight is on meta');
    emptyModel.dispose();
    await expect(saveModel(emptyModel, file())).rejects.toThrow(DisposedError);
  });

  test.each([
    [{ maxShardSize: 0 }, /must be above 0/],
    [{ maxShardSize: 'large' }, /is not a size/],
    [{ max_shard_size: 1 }, /Write 'maxShardSize'/],
  ])('the options %j', async (options, message) => {
    await expect(saveModel(new Tiny(), at('folder'), options as never)).rejects.toThrow(message);
  });

  test('the path of an index', async () => {
    const error = await refusalOf(saveModel(new Tiny(), at(INDEX)));
    expect(error.message).toMatch("give saveModel the index's folder");
  });

  test('a state dict in place of the model', async () => {
    await expect(saveModel(new Map() as never, file())).rejects.toThrow(/Expected a Module/);
  });
});

test('with maxShardSize, a path that is a file is refused and left alone', async () => {
  writeFileSync(file(), 'previous');
  const error = await refusalOf(saveModel(new Tiny(), file(), { maxShardSize: 8 }));
  expect(error.message).toMatch('is a file, where shards need a folder');
  expect(readFileSync(file(), 'utf8')).toBe('previous');
});
