/** What a load says when it cannot go on, or changes values, and whether doing as it says helps. */
import { mkdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { gzipSync } from 'node:zlib';
import {
  arange,
  full,
  loadModel,
  loadSafetensors,
  Module,
  Parameter,
  saveModel,
  saveSafetensors,
  tensor,
  withEmptyWeights,
  zeros,
  type DType,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { runCommandLine } from '../../src/cli/command-line';
import { entry, floatBytes, rawFile, refusalOf, useFolder, vectorFile } from '../support/files';
import { testWith } from '../support/system';
import { lastValuesOf, weights } from './models';
import { useWarnings } from '../support/warnings';

const at = useFolder();
const file = () => at('model.safetensors');
const messageOf = async (loading: Promise<unknown>) => (await refusalOf(loading)).message;

function writeKeys(...keys: string[]) {
  writeFileSync(file(), vectorFile(Object.fromEntries(keys.map((key) => [key, [7]]))));
}

/** A model with a parameter of one element at each path. */
function modelWith(...paths: string[]) {
  const root = new Module();
  for (const path of paths) {
    const names = path.split('.');
    const last = names.pop() as string;
    type Node = Partial<Record<string, object>>;
    const owner = names.reduce<object>(
      (node, name) => ((node as Node)[name] ??= new Module()),
      root,
    );
    Object.assign(owner, { [last]: new Parameter(zeros([1])) });
  }
  return root;
}

describe('the advice for keys', () => {
  test.each([
    ['an extra prefix', ['a', 'b'], ['net.a', 'net.b']],
    ['a prefix that is also inside a key', ['a', 'b', 'x.net.c'], ['net.a', 'net.b', 'x.net.c']],
    ['a missing prefix', ['net.a', 'net.b'], ['a', 'b']],
    ['a prefix that only some keys lack', ['net.a', 'net.b', 'head'], ['a', 'b', 'head']],
    ['a prefix beside other keys', ['net.a', 'net.b'], ['a', 'b', 'mask']],
    ['a prefix that is code', ['a'], ["'+die()+'\\.a"]],
  ])('cures %s', async (_what, paths, keys) => {
    writeKeys(...keys);
    const model = withEmptyWeights(() => modelWith(...paths));
    const message = await messageOf(loadModel(model, file()));
    const code = /mapKey: (.*?)\.(?: That leaves|$)/.exec(message)?.[1] ?? '';
    const mapKey = runInNewContext(code) as (key: string) => string;
    await loadModel(model, file(), { mapKey, strict: !message.includes('strict: false') });
    expect(lastValuesOf(model)).toEqual(paths.map(() => 7));
  });

  test('does not offer to load the rest when there is none', async () => {
    writeKeys('base_model.a.lora_A.weight');
    expect(await messageOf(loadModel(modelWith('a'), file()))).toMatch(
      /No key matches(?!.*strict)/,
    );
    const other = new Map([['b', zeros([1])]]);
    expect(() => modelWith('a').loadStateDict(other)).toThrow(
      /No key matches(?!.*(strict|mapKey))/,
    );
  });

  test('for an empty model says that strict: false is not enough', async () => {
    writeKeys('a');
    const model = withEmptyWeights(() => modelWith('a', 'b'));
    expect(await messageOf(loadModel(model, file()))).toMatch(
      'build those layers outside withEmptyWeights() and pass strict: false',
    );
    await loadModel(Object.assign(model, { b: new Parameter(zeros([1])) }), file(), {
      strict: false,
    });
    expect(lastValuesOf(model)).toEqual([7, 0]);
  });

  test('for one shard is to give its folder', async () => {
    await saveModel(weights(2, 1, 7), at(), { maxShardSize: 4 });
    const model = weights(2, 1, 0);
    const shard = at('model-00001-of-00002.safetensors');
    expect(await messageOf(loadModel(model, shard))).toMatch(/one shard.*its folder/);
    await loadModel(model, at());
    expect(lastValuesOf(model)).toEqual([7, 7]);
  });
});

test('the advice for a full GPU leaves out what cannot help, and the rest does', async () => {
  using _simulation = simulateCuda({ memory: '2MiB' });
  await saveModel(weights(4, 2 ** 19, 7), file());
  const model = weights(4, 2 ** 19, 0);
  const error: unknown = await loadModel(model, file(), { device: 0, dtype: 'float16' }).catch(
    String,
  );
  expect(error).toMatch(/as it was\. Spread it with deviceMap: 'auto' in place of device\.$/);
  await loadModel(model, file(), { deviceMap: 'auto', dtype: 'float16' });
  expect(lastValuesOf(model)).toEqual([7, 7, 7, 7]);
});

describe('a file of another kind is called what it is', () => {
  const zip = (name: string) =>
    `PK\x03\x04${'\0'.repeat(22)}${String.fromCharCode(name.length)}\0\0\0${name}`;

  test.each([
    [/a PyTorch zip.*Convert it in Python/, zip('pytorch_model/data.pkl')],
    [/a NumPy \.npz archive.*Use the model's/, zip('weights.npy')],
    [/a Keras archive.*Use the model's/, zip('metadata.json')],
    [/a zip archive\. Unpack/, zip('model.safetensors')],
    [/an ONNX model/, '\x08\x07\x12\x07pytorch\x1a\x052.1.0'],
    [/a MessagePack file/, '\x81\xabtransformer\x84'],
    [/a TensorFlow Lite model/, '\x1c\0\0\0TFL3'],
    [/a tar archive\. Unpack/, `${'model.safetensors'.padEnd(257, '\0')}ustar`],
    [/compressed with zstd/, '\x28\xb5\x2f\xfd'],
    [/compressed with gzip/, gzipSync(vectorFile({ w: [1] })).toString('latin1')],
    [/a git-annex pointer/, '/annex/objects/SHA256E-s1--00'],
  ])('%s', async (message, start) => {
    writeFileSync(file(), start.padEnd(600, '\0'), 'latin1');
    expect(await messageOf(loadSafetensors(file()))).toMatch(message);
  });

  test('an index or a file under a misleading name is read as what it is', async () => {
    await saveModel(weights(2, 1, 7), at(), { maxShardSize: 4 });
    renameSync(at('model.safetensors.index.json'), at('3fa9c1'));
    writeFileSync(at('weights.json'), vectorFile({ w: [1] }));
    expect((await loadSafetensors(at('3fa9c1'))).size).toBe(2);
    expect((await loadSafetensors(at('weights.json'))).size).toBe(1);
  });

  test.each([
    [['model.gguf'], /only model\.gguf\. Use the model's \.safetensors file/],
    [['model.onnx', 'training_args.bin'], /only model\.onnx\. Use/],
    [['pytorch_model.bin', 'tf_model.h5'], /only pytorch_model\.bin\. Convert it in Python/],
    [['model.safetensors.incomplete'], /Finish the download/],
    [['unet.fp16-00001-of-00002.safetensors'], /unet\.safetensors\.index\.fp16\.json is missing/],
    [['unet/a.safetensors', 'logs/a.txt'], /Give one of its folders: unet\./],
  ])('in a folder of %j', async (names, message) => {
    for (const name of names) {
      mkdirSync(at(name, '..'), { recursive: true });
      writeFileSync(at(name), '');
    }
    expect(await messageOf(loadSafetensors(at()))).toMatch(message);
  });

  testWith('symbolic links')('a link that leads nowhere', async () => {
    symlinkSync('../blobs/3fa9c1', file());
    expect(await messageOf(loadSafetensors(at()))).toMatch('a symbolic link that leads to no file');
  });
});

describe("a file's text stays text, and short", () => {
  const NAME = `a\x1b[2J\x9b\u202e\u2028${'x'.repeat(100_000)}`;
  const W = entry('F32', [1], 0, 4);
  const index = (shard: string) => JSON.stringify({ weight_map: { [NAME]: shard } });

  function expectHarmless(text: string) {
    expect(text).toMatch(/^[\n -~…]*$/);
    expect(text.length).toBeLessThan(10_000);
  }

  test('as a metadata key in JSON', async () => {
    writeFileSync(file(), rawFile({ __metadata__: { [NAME]: 'kept' } }));
    const { stdout } = await runCommandLine(['inspect', file(), '--json']);
    expectHarmless(stdout);
    expect(stdout).toMatch('"kept"');
  });

  test.each(
    [
      rawFile({ [NAME]: W }, floatBytes(1)),
      rawFile({ [`${NAME}.a`]: W }, floatBytes(1)),
      rawFile({ [NAME]: { ...W, shape: [NAME] } }),
      rawFile({ a: { ...W, dtype: NAME, shape: Array(50_000).fill(1) } }, floatBytes(1)),
      rawFile(`{"${NAME}"`),
      rawFile(`{${JSON.stringify(NAME)}:1,${JSON.stringify(NAME)}:1}`),
      index(NAME),
      index(NAME.slice(0, 20)),
      index(NAME.slice(0, 1000)),
      index(`../${NAME.slice(0, 1000)}`),
    ].map((bytes) => [bytes]),
  )('in errors, with their fields and causes, and in inspect (%#)', async (bytes) => {
    writeFileSync(file(), bytes);
    expectHarmless(inspect(await refusalOf(loadModel(modelWith('a'), file()))));
    const { stdout, stderr } = await runCommandLine(['inspect', file()]);
    expectHarmless(stdout + stderr);
  });

  test('in JSON, which gives a name of any real length exactly', async () => {
    const name = NAME.slice(0, 500);
    const header = { __metadata__: { [name]: name }, [name]: W, [NAME]: entry('U8', [0], 4, 4) };
    writeFileSync(file(), rawFile(header, floatBytes(1)));
    const { stdout } = await runCommandLine(['inspect', '--json', file()]);
    expectHarmless(stdout);
    expect(JSON.parse(stdout)).toMatchObject({
      metadata: { [name]: name },
      tensors: [{ name }, {}],
    });
  });
});

describe.each(['loadModel', 'inPlace', 'deviceMap', 'loadStateDict'])('warnings of %s', (way) => {
  const warnings = useWarnings();

  async function load(model: Module, tensors: Record<string, Tensor>) {
    const map = new Map(Object.entries(tensors));
    if (way === 'loadStateDict') return model.loadStateDict(map);
    await saveSafetensors(map, file());
    const deviceMap = way === 'deviceMap' ? { '': 'disk' } : undefined;
    return loadModel(model, file(), { inPlace: way === 'inPlace', deviceMap });
  }

  function viewsOf(base: Tensor, views: Record<string, (base: Tensor) => Tensor>) {
    const model = new Module();
    for (const [name, view] of Object.entries(views)) model.registerBuffer(name, view(base));
    return model;
  }

  test('two values for a tie: the last wins, and both names are given once', async () => {
    const size = 600_000;
    const model = viewsOf(zeros([size]), { first: (base) => base, second: (base) => base });
    const second = full([size], 1);
    await load(model, { first: full([size], 1, { dtype: 'float16' }), second });
    expect(warnings()).toEqual([]);

    second.slice(0, size - 1, size).copyFrom(tensor([2]));
    await load(model, { first: full([size], 1), second });
    await load(model, { first: full([size], 1), second });
    expect(warnings()).toEqual([expect.stringMatching(/TIE_CONFLICT.*first differs from second/)]);
    expect(model.buffers()[0].toTypedArray().at(-1)).toBe(2);
  });

  test('two values for the elements that views share', async () => {
    const views = {
      left: (base: Tensor) => base.slice(1, 0, 1),
      right: (base: Tensor) => base.slice(1, 1, 2),
      turned: (base: Tensor) => base.transpose(0, 1),
    };
    const values = Object.fromEntries(viewsOf(arange(0, 4).reshape([2, 2]), views).stateDict());
    await load(viewsOf(zeros([2, 2]), views), values);
    expect(warnings()).toEqual([]);
    await load(viewsOf(zeros([2, 2]), views), { ...values, left: full([2, 1], 9) });
    expect(warnings()).toEqual([expect.stringMatching(/TIE_CONFLICT.*left differs from .*turned/)]);
  });

  test.each<[DType, number, DType, boolean]>([
    ['float32', 0.5, 'int8', true],
    ['float16', 1, 'bool', true],
    ['int8', 3, 'float32', true],
    ['int64', 300, 'int8', true],
    ['int8', -1, 'uint8', true],
    ['uint8', 2, 'bool', true],
    ['int64', 100, 'int8', false],
    ['uint8', 1, 'bool', false],
    ['float32', 0.25, 'bfloat16', false],
  ])('%s %d into %s: %s', async (from, value, to, warns) => {
    const key = `w${Math.abs(value * 100)}`;
    const model = viewsOf(zeros([1], { dtype: to }), { [key]: (base) => base });
    const values = tensor([value], { dtype: from });
    await load(model, { [key]: values });
    const expected = new RegExp(`DTYPE_KIND.*${key} \\(${from} into ${to}\\)`);
    expect(warnings()).toEqual(warns ? [expect.stringMatching(expected)] : []);
    expect(model.buffers()[0].toArray()).toEqual(values.to(to).toArray());
  });
});
