/** A save that is cut off at any point leaves the old checkpoint or the new one, whole. */
import { spawnSync } from 'node:child_process';
import fs, { cpSync, mkdirSync, promises, readdirSync, rmSync } from 'node:fs';
import { CheckpointError, loadSafetensors, saveModel } from 'module-device';
import { useFolder } from '../support/files';
import { ROOT, runNode } from '../support/programs';
import { KILLED, testWith } from '../support/system';
import { weights } from './models';

const at = useFolder();
const [OLD, NEW] = [1, 2];
const SIZE = 1000;
const LAYOUTS = { single: undefined, 'two shards': 8 * SIZE, 'three shards': 4 * SIZE };
type Layout = keyof typeof LAYOUTS;

/** With `fs.writeFile`, every call by which a save changes a checkpoint. */
const STEPS = ['open', 'rename', 'link', 'unlink'] as const;

function save(value: number, layout: Layout, folder = at('live')) {
  return saveModel(weights(3, SIZE, value), folder, { maxShardSize: LAYOUTS[layout] });
}

/** The one value that every element of the checkpoint has. */
async function versionIn(folder: string) {
  const tensors = [...(await loadSafetensors(folder)).values()];
  const values = tensors.flatMap((tensor) => tensor.toArray() as number[]);
  expect(values).toHaveLength(3 * SIZE);
  expect(new Set(values).size).toBe(1);
  return values[0];
}

function beforeEachStep(action: () => void) {
  const { writeFile } = fs;
  jest.spyOn(fs, 'writeFile').mockImplementation((...args) => {
    action();
    writeFile(...args);
  });
  for (const step of STEPS) {
    const original = promises[step] as (...args: unknown[]) => Promise<never>;
    jest.spyOn(promises, step).mockImplementation(async (...args: unknown[]) => {
      action();
      return original(...args);
    });
  }
}

function systemError(code: string, errno: number) {
  return Object.assign(new Error(code), { code, errno, syscall: 'write' });
}

beforeEach(() => mkdirSync(at('live')));
afterEach(() => jest.restoreAllMocks());

describe.each<[Layout, Layout]>([
  ['single', 'single'],
  ['single', 'two shards'],
  ['two shards', 'two shards'],
  ['three shards', 'two shards'],
  ['two shards', 'single'],
])('saving over %s with %s', (from, to) => {
  test('the folder holds the old checkpoint or the new one between any two steps', async () => {
    await save(OLD, from);
    let count = 0;
    const snapshot = () => cpSync(at('live'), at(`${count++}`), { recursive: true });
    beforeEachStep(snapshot);
    await save(NEW, to);
    // Windows syncs no folder, so there no step follows the last rename.
    if (process.platform === 'win32') snapshot();
    jest.restoreAllMocks();

    const versions = [];
    for (let step = 0; step < count; step++) versions.push(await versionIn(at(`${step}`)));
    expect(versions.join('')).toMatch(/^1+2+$/);
  });

  test('a disk that fails from any step on leaves one of them, and says which', async () => {
    await save(OLD, from, at('live'));
    cpSync(at('live'), at('old'), { recursive: true });
    for (let allowed = 0, hasFailed = true; hasFailed; allowed++) {
      rmSync(at('live'), { recursive: true });
      cpSync(at('old'), at('live'), { recursive: true });
      let count = 0;
      beforeEachStep(() => {
        if (count++ >= allowed) throw systemError('ENOSPC', -28);
      });
      const error = await save(NEW, to).catch((reason: unknown) => reason);
      jest.restoreAllMocks();

      hasFailed = count > allowed;
      if (error) expect(error).toBeInstanceOf(CheckpointError);
      expect(await versionIn(at('live'))).toBe(error ? OLD : NEW);
    }
  });
});

test('a file system without hard links gets a sound checkpoint, and no stale shard', async () => {
  jest.spyOn(promises, 'link').mockRejectedValue(systemError('EPERM', -1));
  await save(OLD, 'two shards');
  await save(NEW, 'two shards');
  expect(await versionIn(at('live'))).toBe(NEW);
  expect(readdirSync(at('live'))).toHaveLength(3);
});

describe.each<Layout>(['single', 'two shards'])('a real process that saves %s', (layout) => {
  const program = (preparation: string) => `
    const { full, Module, Parameter, saveModel } = require('module-device');
    const model = new Module();
    for (const name of 'abc') model[name] = new Parameter(full([${SIZE}], ${NEW}));
    ${preparation};
    saveModel(model, process.argv[1], { maxShardSize: ${LAYOUTS[layout]} })
      .catch((error) => console.log(error.name, error.message));`;

  test('and is killed leaves the old one, and the next save clears its leftovers', async () => {
    await save(OLD, layout);
    const names = readdirSync(at('live'));
    const killing = "require('node:fs/promises').rename = () => process.kill(process.pid, 9)";
    expect(runNode(['-e', program(killing), at('live')])).toMatchObject(KILLED);
    expect(await versionIn(at('live'))).toBe(OLD);
    expect(readdirSync(at('live')).length).toBeGreaterThan(names.length);

    await save(NEW, layout);
    expect(readdirSync(at('live'))).toEqual(names);
  });

  testWith('POSIX')(
    'and meets a limit on file size leaves the old one, and nothing else',
    async () => {
      await save(OLD, layout);
      const names = readdirSync(at('live'));
      const node = [process.execPath, '-e', program(''), at('live')];
      const limited = ['-c', 'ulimit -f 2 && exec "$@"', 'sh', ...node];
      const { stdout } = spawnSync('sh', limited, { cwd: ROOT, encoding: 'utf8' });
      expect(stdout).toMatch(/^CheckpointError .*cannot be written: file too large/);
      expect(await versionIn(at('live'))).toBe(OLD);
      expect(readdirSync(at('live'))).toEqual(names);
    },
  );
});
