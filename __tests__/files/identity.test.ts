/** A file is what the system says it is, whatever its path's text, its owner's id or its attributes. */
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  dispatchModel,
  empty,
  loadModel,
  loadSafetensors,
  ModuleList,
  saveModel,
  saveSafetensors,
} from 'module-device';
import { blocksOf, samplesOf } from '../../src/files/checksums';
import { LockedFile } from '../../src/files/locked-file';
import * as fileCalls from '../../src/runtime/file-calls';
import { lastValuesOf, Weight, weights } from '../checkpoint/models';
import { entry, rawFile, refusalOf, useFolder } from '../support/files';
import { describeWith, ON_WINDOWS, testWith } from '../support/system';

const at = useFolder();
const SHARDED = { maxShardSize: 4 };
const ON_DISK = { deviceMap: { '': 'disk' } };
const INDEX = 'model.safetensors.index.json';
const namesIn = (...folder: string[]) => fs.readdirSync(at(...folder)).sort();

async function valuesAt(path: string) {
  return [...(await loadSafetensors(path)).values()].map((tensor) => tensor.slice(0, 0, 1).item());
}

async function streamedFrom(path: string) {
  const model = weights(3, 1, 0);
  await loadModel(model, path, ON_DISK);
  return model;
}

const cwd = process.cwd();
afterEach(() => {
  process.chdir(cwd);
  jest.restoreAllMocks();
});

describeWith('POSIX')('a path', () => {
  beforeEach(() => {
    fs.mkdirSync(at('run', 'inner'), { recursive: true });
    fs.mkdirSync(at('other'));
    fs.symlinkSync('run', at('latest'));
    fs.symlinkSync('run/inner', at('deep'));
  });

  describe.each(['latest', 'deep/..', './run//'])('spelt %s', (spelling) => {
    test.each([
      ['shards', '', SHARDED],
      ['a folder', '', {}],
      ['its file', '/model.safetensors', {}],
    ])('lets the later save win, as %s', async (_as, name, options) => {
      await Promise.all([
        saveModel(weights(3, 500_000, 1), at('run'), SHARDED),
        saveModel(weights(3, 1, 2), `${at()}/${spelling}${name}`, options),
      ]);
      expect(await valuesAt(at('run'))).toEqual([2, 2, 2]);
      expect(namesIn()).toEqual(['deep', 'latest', 'other', 'run']);
    });

    test('is streamed from, and not saved over', async () => {
      await saveModel(weights(3, 1, 1), at('run'), SHARDED);
      const model = await streamedFrom(`${at()}/${spelling}/${INDEX}`);
      const error = await refusalOf(saveModel(model, `${at()}/${spelling}`));
      expect(error.message).toMatch('are offloaded to this file');
      expect(lastValuesOf(model)).toEqual([1, 1, 1]);
    });
  });

  testWith('Linux')('may lead through a name that is not UTF-8', async () => {
    const name = Buffer.concat([Buffer.from(at('caf')), Buffer.of(0xe9)]);
    fs.mkdirSync(name);
    fs.symlinkSync(name, at('link'));
    await saveModel(weights(3, 1, 1), at('link', 'run'), SHARDED);
    expect(await valuesAt(at('link', 'run'))).toEqual([1, 1, 1]);
  });

  test('that is a link to a folder not yet made joins the saves to that folder', async () => {
    fs.symlinkSync('new', at('next'));
    const save = (value: number, name: string) =>
      saveModel(weights(3, 1, value), at(name), SHARDED);
    await Promise.all([save(1, 'new'), save(2, 'next')]);
    expect(await valuesAt(at('new'))).toEqual([2, 2, 2]);
  });

  test.each([
    ['the working folder changes', 'here', () => process.chdir(at('other'))],
    [
      'its link is pointed elsewhere',
      '../latest/here',
      () => {
        fs.rmSync(at('latest'));
        fs.symlinkSync('other', at('latest'));
      },
    ],
  ])('keeps its meaning when %s after the call', async (_when, path, change) => {
    process.chdir(at('run'));
    await saveModel(weights(3, 1, 1), `${path}-old`, SHARDED);
    const [dispatched, model] = [weights(3, 1, 4), weights(4, 1, 5)];
    const pending = Promise.all([
      valuesAt(`${path}-old`),
      saveModel(weights(3, 1, 2), path, SHARDED),
      saveSafetensors(weights(3, 1, 3).stateDict(), `${path}-file`),
      dispatchModel(dispatched, ON_DISK.deviceMap, { offloadDir: `${path}-offload` }),
      loadModel(model, `${path}-old`, { ...ON_DISK, strict: false, offloadDir: `${path}-offload` }),
    ]);
    change();
    expect((await pending)[0]).toEqual([1, 1, 1]);
    expect(await valuesAt(at('run', 'here'))).toEqual([2, 2, 2]);
    expect(await valuesAt(at('run', 'here-file'))).toEqual([3, 3, 3]);
    expect([lastValuesOf(dispatched), lastValuesOf(model)]).toEqual([
      [4, 4, 4],
      [1, 1, 1, 5],
    ]);
    expect([namesIn('run', 'here-offload').length, namesIn('other')]).toEqual([2, []]);
  });

  test('that is a hard link is replaced alone', async () => {
    await saveModel(weights(3, 1, 1), at('a'));
    const model = await streamedFrom(at('a'));
    fs.linkSync(at('a'), at('b'));
    await saveModel(weights(3, 1, 2), at('b'));
    expect([lastValuesOf(model), await valuesAt(at('b'))]).toEqual([
      [1, 1, 1],
      [2, 2, 2],
    ]);
  });

  test('whose folder is swapped during a save gives an error, and spoils neither folder', async () => {
    await saveModel(weights(3, 1, 1), at('run'), SHARDED);
    await saveModel(weights(3, 1, 3), at('other'), SHARDED);
    const saving = saveModel(weights(3, 1, 2), at('run'), SHARDED);
    fs.renameSync(at('run'), at('moved'));
    fs.renameSync(at('other'), at('run'));
    expect((await refusalOf(saving)).message).toMatch('the folder was moved');
    expect([await valuesAt(at('moved')), await valuesAt(at('run'))]).toEqual([
      [1, 1, 1],
      [3, 3, 3],
    ]);
  });
});

describeWith('POSIX')('a pipe', () => {
  test.each([
    ['pipe', 'pipe', {}],
    ['model.safetensors', '', {}],
    ['model.safetensors', '', SHARDED],
    [INDEX, '', {}],
    ['model-00001-of-00003.safetensors', '', SHARDED],
  ])('named %s is neither replaced nor removed (%#)', async (name, path, options) => {
    execFileSync('mkfifo', [at(name)]);
    const error = await refusalOf(saveModel(weights(3, 1, 1), at(path), options));
    expect(error.message).toMatch('it is a pipe');
    expect([namesIn(), fs.lstatSync(at(name)).isFIFO()]).toEqual([[name], true]);
  });
});

describe('what others left in a folder', () => {
  const use = () => saveModel(weights(3, 1, 1), at('model.safetensors'));

  test.each(['tmp', 'offload'] as const)(
    'a %s file stays while it is open, and no longer',
    async (kind) => {
      const file = LockedFile.create(at(), kind);
      await use();
      expect(fs.existsSync(file.path)).toBe(true);
      file.close();
      await use();
      expect(namesIn()).toEqual(['model.safetensors']);
    },
  );

  test('a save to a folder waits for its lock', async () => {
    const lock = await LockedFile.lockFolder(at());
    const attempts = jest.spyOn(fileCalls, 'tryLockFile');
    const saving = saveModel(weights(3, 1, 1), at(), SHARDED);
    while (attempts.mock.calls.length < 3) await sleep(1);
    expect(namesIn()).toEqual(['.module-device.lock']);
    lock.remove();
    await saving;
    expect(await valuesAt(at())).toEqual([1, 1, 1]);
  });

  test("a killed save's shards go before the next one needs their room", async () => {
    await saveModel(weights(3, 1, 1), at(), SHARDED);
    const names = namesIn();
    fs.writeFileSync(at('model-00001-of-00009.1-0123abcd.safetensors'), '');
    const { rename } = fs.promises;
    jest.spyOn(fs.promises, 'rename').mockImplementation(async (from, to) => {
      if (String(to).endsWith(INDEX)) throw new Error('no room');
      await rename(from, to);
    });
    await expect(saveModel(weights(3, 1, 2), at(), SHARDED)).rejects.toThrow('no room');
    expect(namesIn()).toEqual(names);
  });

  test('without locks, only a temporary file that is a day old is removed', async () => {
    jest.spyOn(fileCalls, 'tryLockFile').mockReturnValue(undefined);
    const files = (['tmp', 'tmp', 'offload'] as const).map((kind) => LockedFile.create(at(), kind));
    for (const file of files) file.close();
    for (const { path } of files.slice(1)) fs.utimesSync(path, 1000, 1000);
    await saveModel(weights(3, 1, 1), at(), SHARDED);
    expect(files.map(({ path }) => fs.existsSync(path))).toEqual([true, false, true]);
  });

  test("version 0.1's files have no lock: only a dead process's temporary one goes", async () => {
    const kept = [
      `.module-device.${process.pid}-0123abcd.tmp`,
      'module-device.99999999-0123abcd.offload',
    ];
    for (const name of [...kept, '.module-device.99999999-0123abcd.tmp'])
      fs.writeFileSync(at(name), '');
    await use();
    expect(namesIn()).toEqual([...kept, 'model.safetensors'].sort());
  });
});

describe('a file that weights are streamed from', () => {
  type Change = (file: string) => unknown;
  const chmod: Change = (file) => fs.chmodSync(file, 0o640);
  const rewriteLastByte: Change = (file) => {
    const bytes = fs.readFileSync(file);
    bytes[bytes.length - 1] ^= 1;
    fs.writeFileSync(file, bytes);
  };
  const replaceVia = (put: (from: string, to: string) => void) => (file: string) => {
    put(file, at('aside'));
    // Node's rename does not replace an open file there.
    if (ON_WINDOWS && fs.existsSync(file)) fs.renameSync(file, at('replaced'));
    fs.renameSync(at('aside'), file);
  };
  const KEEPING_FILE_AND_TIME: [string, Change][] = [
    ['a chmod', chmod],
    ['a chmod to the same mode', (file) => fs.chmodSync(file, fs.statSync(file).mode)],
    ['a new hard link', (file) => fs.linkSync(file, at('backup'))],
    ['a rename and back', replaceVia(fs.renameSync)],
  ];
  const HARMLESS: [string, Change][] = [
    ...KEEPING_FILE_AND_TIME,
    ['a touch', (file) => fs.utimesSync(file, 2000, 2000)],
    ['an equal copy', replaceVia(fs.copyFileSync)],
  ];
  const OWNERS = {
    async checkpoint() {
      await saveModel(weights(3, 1, 1), at('file'));
      fs.utimesSync(at('file'), 1000, 1000);
      return { model: await streamedFrom(at('file')), file: at('file') };
    },
    async 'offload file'() {
      const model = await dispatchModel(weights(3, 1, 1), ON_DISK.deviceMap, { offloadDir: at() });
      return { model, file: at(namesIn()[0]) };
    },
  };

  describe.each(Object.entries(OWNERS))('as a %s', (_kind, create) => {
    test.each(HARMLESS)('outlives %s', async (_how, change) => {
      const { model, file } = await create();
      change(file);
      expect(lastValuesOf(model)).toEqual([1, 1, 1]);
    });

    test('is refused after a write, also one that hides behind its old time and a chmod', async () => {
      const { model, file } = await create();
      rewriteLastByte(file);
      fs.utimesSync(file, 1000, 1000);
      chmod(file);
      expect(() => lastValuesOf(model)).toThrow('the file has changed');
      rewriteLastByte(file);
      expect(lastValuesOf(model)).toEqual([1, 1, 1]);
    });
  });

  test('as an offload file, outlives its removal', async () => {
    const { model, file } = await OWNERS['offload file']();
    fs.rmSync(file);
    expect(lastValuesOf(model)).toEqual([1, 1, 1]);
  });

  test.each(HARMLESS)('outlives %s during the load', async (_how, change) => {
    await saveModel(weights(3, 1, 1), at('file'));
    const model = weights(3, 1, 0);
    model.registerTransferHook(() => void change(at('file')));
    await loadModel(model, at('file'), ON_DISK);
    expect(lastValuesOf(model)).toEqual([1, 1, 1]);
  });

  test('is refused if its header changes behind its old time, before any value is read', async () => {
    const { file } = await OWNERS.checkpoint();
    const swapped = fs.readFileSync(file, 'latin1').replace('F32', 'I32');
    const mapKey = (key: string) => {
      fs.writeFileSync(file, swapped, 'latin1');
      fs.utimesSync(file, 1000, 1000);
      return key;
    };
    await expect(loadModel(weights(3, 1, 0), file, { mapKey })).rejects.toThrow('has changed');
  });

  describeWith('sparse files')('that is too large for the load to read', () => {
    async function largeModel() {
      const size = 2 ** 36;
      fs.writeFileSync(at('file'), rawFile({ '0.weight': entry('F32', [size], 0, 4 * size) }));
      fs.truncateSync(at('file'), fs.statSync(at('file')).size + 4 * size);
      fs.utimesSync(at('file'), 1000, 1000);
      const model = new ModuleList([new Weight(empty([size], { device: 'meta' }))]);
      await loadModel(model, at('file'), ON_DISK);
      return model;
    }

    test.each(KEEPING_FILE_AND_TIME)('outlives %s at once', async (_how, change) => {
      const model = await largeModel();
      change(at('file'));
      expect(lastValuesOf(model)).toEqual([0]);
      model.dispose();
    });

    test.each([
      ['outside the samples', 2 ** 20, 2000],
      ['in a sample, behind its old time and a chmod', 1, 1000],
    ])('is refused after a write %s', async (_where, fromEnd, time) => {
      const model = await largeModel();
      const descriptor = fs.openSync(at('file'), 'r+');
      fs.writeSync(descriptor, 'x', fs.fstatSync(descriptor).size - fromEnd);
      fs.closeSync(descriptor);
      fs.utimesSync(at('file'), time, time);
      chmod(at('file'));
      expect(() => lastValuesOf(model)).toThrow('the file has changed');
      model.dispose();
    });
  });

  test.each([1, 2 ** 17 + 1, 2 ** 20])('is sampled whole if it has %i bytes', (nbytes) => {
    expect(samplesOf(nbytes)).toEqual([{ byteOffset: 0, nbytes }]);
  });

  test('has checksums over exactly the ranges in use, in bounded blocks', () => {
    const block = 2 ** 22;
    const range = (byteOffset: number, nbytes: number) => ({ byteOffset, nbytes });
    expect([
      ...blocksOf([range(20, block), range(8, 2), range(12, 8), range(3 * block, 0)]),
    ]).toEqual([range(8, 2), range(12, block), range(12 + block, 8)]);
  });
});
