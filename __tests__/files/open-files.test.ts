/** Saves over files that are open, which Windows makes hard, and files past 32-bit offsets. */
import fs from 'node:fs';
import timers from 'node:timers/promises';
import { dispatchModel, loadModel, loadSafetensors, saveModel } from 'module-device';
import { nodeErrnoOf, systemFailure } from '../../src/files/file-errors';
import { LockedFile } from '../../src/files/locked-file';
import * as fileCalls from '../../src/runtime/file-calls';
import { lastValuesOf, weights } from '../checkpoint/models';
import { entry, floatBytes, rawFile, refusalOf, useFolder, valuesOf } from '../support/files';
import { describeWith } from '../support/system';

const at = useFolder();
const SHARDED = { maxShardSize: 4 };
const FILE = 'model.safetensors';

/** libuv's flag for an opening that lets nobody else read, rename or remove the file. */
const EXCLUSIVE = 0x10000000;

const namesIn = () => fs.readdirSync(at()).sort();

async function savedValues() {
  return [...(await loadSafetensors(at())).values()].map((tensor) => tensor.item());
}

function hold(names: string[], flags = fs.constants.O_RDONLY) {
  const descriptors = names.map((name) => fs.openSync(at(name), flags));
  const close = () => descriptors.splice(0).forEach((descriptor) => fs.closeSync(descriptor));
  return { descriptors, close, [Symbol.dispose]: close };
}

/** Makes every wait between two tries end at once, after `action`. */
function onEachWait(action: (count: number) => void = () => {}) {
  let count = 0;
  jest.spyOn(timers, 'setTimeout').mockImplementation(() => {
    action(++count);
    return Promise.resolve();
  });
}

afterEach(() => jest.restoreAllMocks());

test.each([
  ['a file', {}, {}],
  ['a file, with shards', {}, SHARDED],
  ['shards', SHARDED, SHARDED],
  ['shards, with a file', SHARDED, {}],
])('a save replaces %s, and a reader that has it open keeps the old', async (_what, from, to) => {
  await saveModel(weights(3, 1, 1), at(), to);
  const expectedNames = namesIn();
  await saveModel(weights(3, 1, 1), at(), from);
  const before = namesIn().map((name) => fs.readFileSync(at(name)));

  using reader = hold(namesIn());
  await saveModel(weights(3, 1, 2), at(), to);
  expect(await savedValues()).toEqual([2, 2, 2]);
  expect(reader.descriptors.map((descriptor) => fs.readFileSync(descriptor))).toEqual(before);
  reader.close();
  expect(namesIn()).toEqual(expectedNames);
});

test('a model is saved over the file that it was just loaded from', async () => {
  await saveModel(weights(3, 1, 1), at());
  const model = weights(3, 1, 0);
  await loadModel(model, at());
  await saveModel(model, at());
  expect([await savedValues(), namesIn()]).toEqual([[1, 1, 1], [FILE]]);
});

test('a save replaces a file that another model streams from, which is told so', async () => {
  await saveModel(weights(3, 1, 1), at());
  const streamed = weights(3, 1, 0);
  await loadModel(streamed, at(), { deviceMap: { '': 'disk' } });
  await saveModel(weights(3, 1, 2), at());
  expect(await savedValues()).toEqual([2, 2, 2]);
  expect(() => lastValuesOf(streamed)).toThrow('the file has changed');
});

test('a read-only file is replaced', async () => {
  await saveModel(weights(3, 1, 1), at());
  fs.chmodSync(at(FILE), 0o444);
  await saveModel(weights(3, 1, 2), at());
  expect([await savedValues(), namesIn()]).toEqual([[2, 2, 2], [FILE]]);
});

test('a lock keeps out other locks, but no reader', () => {
  const file = LockedFile.create(at(), 'offload');
  fs.writeSync(file.descriptor, 'contents');
  const other = fs.openSync(file.path, 'r+');
  expect([fileCalls.tryLockFile(other), fs.readFileSync(other, 'utf8')]).toEqual([
    false,
    'contents',
  ]);
  file.close();
  expect(fileCalls.tryLockFile(other)).toBe(true);
  fs.closeSync(other);
});

test('an offload file goes with its model, also while someone reads it', async () => {
  const model = await dispatchModel(weights(3, 1, 1), { '': 'disk' }, { offloadDir: at() });
  using reader = hold(namesIn());
  expect(reader.descriptors).toHaveLength(1);
  model.dispose();
  reader.close();
  expect(namesIn()).toEqual([]);
});

test('a path need not be ASCII, or short', async () => {
  const folder = at('模型 é', 'x'.repeat(150), 'y'.repeat(150));
  await saveModel(weights(3, 1, 1), folder, SHARDED);
  await saveModel(weights(3, 1, 2), folder, SHARDED);
  const model = weights(3, 1, 0);
  await loadModel(model, folder);
  expect(lastValuesOf(model)).toEqual([2, 2, 2]);
});

test("the addon's errno is named as Node names it", () => {
  expect(systemFailure('a', 'read', nodeErrnoOf(5)).message).toMatch('i/o error (EIO)');
});

describeWith('Windows')('a file that its holder shares with nobody', () => {
  beforeEach(() => saveModel(weights(3, 1, 1), at()));

  describe.each([
    ['a file', {}],
    ['shards', SHARDED],
  ])('saved over with %s', (_what, options) => {
    test('is waited for, as a virus scanner must be', async () => {
      using scanner = hold([FILE], EXCLUSIVE);
      onEachWait((count) => count === 20 && scanner.close());
      await saveModel(weights(3, 1, 2), at(), options);
      expect([scanner.descriptors, await savedValues()]).toEqual([[], [2, 2, 2]]);
    });

    test('stays whole if it is never closed, and the error says what to do', async () => {
      using holder = hold([FILE], EXCLUSIVE);
      onEachWait();
      const error = await refusalOf(saveModel(weights(3, 1, 2), at(), options));
      expect(error.message).toMatch('Close the program that has the file open');
      holder.close();
      expect(await savedValues()).toEqual([1, 1, 1]);
    });
  });

  test('is put back if the second of two renames fails', async () => {
    using reader = hold([FILE]);
    onEachWait();
    jest.spyOn(fileCalls, 'renameOverOpenFile').mockReturnValue(false);
    const { renameSync } = fs;
    jest.spyOn(fs, 'renameSync').mockImplementation((from, to) => {
      if (String(from).endsWith('.tmp') && String(to).endsWith(FILE)) throw new Error('refused');
      renameSync(from, to);
    });
    await expect(saveModel(weights(3, 1, 2), at())).rejects.toThrow('refused');
    reader.close();
    expect([await savedValues(), namesIn()]).toEqual([[1, 1, 1], [FILE]]);
  });
});

test('values are read from beyond 2 GiB and 4 GiB of a file', async () => {
  const [first, second] = [2 ** 31 + 8, 2 ** 32 + 16];
  const gap = (start: number, end: number) => entry('U8', [end - start], start, end);
  const header = rawFile({
    'gap 1': gap(0, first),
    '0.weight': entry('F32', [1], first, first + 4),
    'gap 2': gap(first + 4, second),
    '1.weight': entry('F32', [1], second, second + 4),
  });
  const descriptor = fs.openSync(at(FILE), 'w');
  fs.writeSync(descriptor, header);
  fs.writeSync(descriptor, floatBytes(3), 0, 4, header.length + first);
  fs.writeSync(descriptor, floatBytes(5), 0, 4, header.length + second);
  fs.closeSync(descriptor);

  const model = weights(2, 1, 0);
  await loadModel(model, at(), { strict: false });
  expect(valuesOf(model.stateDict())).toEqual({ '0.weight': [3], '1.weight': [5] });
});
