import { mkdirSync, rmSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { spawnSync } from 'node:child_process';
import { Linear, loadSafetensors, saveModel } from 'module-device';
import { resolvePath } from '../../src/files/paths';
import { WatchedFile } from '../../src/files/watched-file';
import { readSharded } from '../../src/safetensors/shards';
import { refusalOf, useFolder, valuesOf, vectorFile } from '../support/files';
import { ROOT } from '../support/programs';
import { testWith } from '../support/system';

const at = useFolder();
const INDEX = 'model.safetensors.index.json';
const [FIRST, SECOND] = ['model-00001-of-00002.safetensors', 'model-00002-of-00002.safetensors'];
const VALUES = { a: [1], b: [2, 3], c: [4] };

function indexText(weightMap: object = { a: FIRST, b: SECOND, c: FIRST }) {
  return JSON.stringify({ metadata: { total_size: 16 }, weight_map: weightMap }, undefined, 2);
}

const load = async (path = at()) => valuesOf(await loadSafetensors(path));
const causeOf = async (path = at()) => (await refusalOf(loadSafetensors(path))).message;

describe('a sharded checkpoint', () => {
  beforeEach(() => {
    writeFileSync(at(FIRST), vectorFile({ a: [1], c: [4] }));
    writeFileSync(at(SECOND), vectorFile({ b: [2, 3] }));
    writeFileSync(at(INDEX), indexText());
  });

  test('loads by its index or by its folder', async () => {
    expect(await load(at(INDEX))).toEqual(VALUES);
    expect(await load()).toEqual(VALUES);
  });

  test('blames a save during the load, and not the shard that it removed', async () => {
    const reading = WatchedFile.examine(resolvePath(at(INDEX)), async (index, read) => {
      await saveModel(new Linear(1, 1), at());
      return readSharded(index, read);
    });
    await expect(reading).rejects.toThrow(/index.json: the file has changed.*Load the model again/);
  });

  test.each([
    ['a byte-order mark', `\ufeff${indexText()}`],
    ['CRLF', `${indexText()}\n`.replaceAll('\n', '\r\n')],
    ['UTF-16', Buffer.from(`\ufeff${indexText()}`, 'utf16le')],
    ['big-endian UTF-16', Buffer.from(`\ufeff${indexText()}`, 'utf16le').swap16()],
  ])('loads when its index was saved with %s', async (_how, text) => {
    writeFileSync(at(INDEX), text);
    expect(await load()).toEqual(VALUES);
  });

  testWith('symbolic links')("loads through the symbolic links of the Hub's cache", async () => {
    mkdirSync(at('snapshots', 'abc'), { recursive: true });
    for (const name of [FIRST, SECOND, INDEX]) {
      symlinkSync(`../../${name}`, at('snapshots', 'abc', name));
    }
    expect(await load(at('snapshots', 'abc'))).toEqual(VALUES);
  });

  test('gives way to model.safetensors, as in transformers', async () => {
    writeFileSync(at('model.safetensors'), vectorFile({ single: [1] }));
    expect(await load()).toEqual({ single: [1] });
  });

  test('takes each key from the shard that the index names', async () => {
    writeFileSync(at(SECOND), vectorFile({ a: [9], b: [2, 3], unlisted: [9] }));
    expect(await load()).toEqual(VALUES);
  });

  test('names a shard that is missing or cut short', async () => {
    truncateSync(at(SECOND), 64);
    expect(await causeOf()).toMatch(`${SECOND}: the file is truncated`);
    rmSync(at(SECOND));
    expect(await causeOf()).toMatch(`${SECOND}: this shard, which holds b, is missing`);
  });

  test('says when its index is missing', async () => {
    rmSync(at(INDEX));
    expect(await causeOf()).toMatch(`has shards, but ${INDEX} is missing`);
  });

  test.each(['../x.safetensors', 'a/../../x', '/x.safetensors', '..\\x', 'C:\\x', '\\\\host\\x'])(
    'refuses the shard path %s',
    async (name) => {
      writeFileSync(at(INDEX), indexText({ a: name }));
      expect(await causeOf()).toMatch(`the shard path ${name} leaves the folder`);
    },
  );

  test.each([
    [`the index puts z in ${FIRST}, where it is missing`, indexText({ z: FIRST })],
    ['the index gives 3 as the shard of a', indexText({ a: 3 })],
    ['the index has the duplicate key a', indexText().replace('"c"', '"a"')],
    ['the index is not valid JSON', indexText().slice(0, -5)],
    ['it has no weight_map', '{"model_type": "gpt2"}'],
    ['a Git LFS pointer', 'version https://git-lfs.github.com/spec/v1\n'],
    ['an HTML error page', '<!doctype html>'],
  ])('says that %s', async (cause, text) => {
    writeFileSync(at(INDEX), text);
    expect(await causeOf()).toMatch(cause);
  });
});

describe('a folder without the usual names', () => {
  test('loads its only checkpoint, and will not choose between two', async () => {
    writeFileSync(at('adapter.safetensors'), vectorFile(VALUES));
    expect(await load()).toEqual(VALUES);
    writeFileSync(at('other.safetensors'), vectorFile(VALUES));
    expect(await causeOf()).toMatch('several checkpoints: adapter.safetensors, other.safetensors');
  });

  test('says what it has instead', async () => {
    expect(await causeOf()).toMatch('the folder has no model.safetensors');
    writeFileSync(at('pytorch_model.bin'), '');
    expect(await causeOf()).toMatch('only pytorch_model.bin');
  });
});

testWith('POSIX')('a checkpoint may have more shards than the process has descriptors', () => {
  const count = 300;
  const names = Array.from({ length: count }, (_, index) => `t${index}`);
  names.forEach((name, index) => writeFileSync(at(name), vectorFile({ [name]: [index] })));
  writeFileSync(at(INDEX), indexText(Object.fromEntries(names.map((name) => [name, name]))));

  const program = `require('module-device').loadSafetensors(process.argv[1]).then((tensors) =>
    console.log(JSON.stringify([...tensors.values()].map((tensor) => tensor.item()))))`;
  const limited = ['-c', 'ulimit -n 100 && exec "$@"', 'sh', process.execPath, '-e', program, at()];
  const { stdout, stderr } = spawnSync('sh', limited, { cwd: ROOT, encoding: 'utf8' });
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual([...names.keys()]);
});
