/** Which binaries are chosen, and the advice when they do not load. */
import fs from 'node:fs';
import path from 'node:path';
import { ADDON_PATH, SIMULATOR_PATH, systemName } from '../../src/native/binaries';
import { useFolder } from '../support/files';
import { ROOT, runNode } from '../support/programs';

const inFolder = useFolder();
const IN_NPM = 'node_modules/module-device';
const IN_PNPM = `node_modules/.pnpm/module-device@0.2.0/${IN_NPM}`;

const FILES = [ADDON_PATH, SIMULATOR_PATH];
const PREBUILT = `prebuilds/${systemName()}`;

// A run of the tests on other binaries sets it.
const UNNAMED = { MODULE_DEVICE_BINARIES: '' };

function write(file: string, text = ''): void {
  fs.mkdirSync(path.dirname(inFolder(file)), { recursive: true });
  fs.writeFileSync(inFolder(file), text);
}

function placeBinaries(folder: string, kind: 'sound' | 'broken'): void {
  for (const file of FILES) {
    const copy = `${folder}/${path.basename(file)}`;
    write(copy, 'for another system');
    if (kind === 'sound') fs.copyFileSync(file, inFolder(copy));
  }
}

/** The errors of the addon and of the simulator, when their loaders lie in `folder`. */
function errorsIn(folder: string, env = UNNAMED): string[] {
  fs.cpSync(path.join(ROOT, 'dist', 'native'), inFolder(folder), { recursive: true });
  const script = `
    for (const name of ['addon', 'simulator']) {
      try { require(process.argv[1] + '/' + name)[name](); } catch (error) { console.log(error.message); }
    }`;
  return runNode(['-e', script, inFolder(folder)], env)
    .stdout.split('\n')
    .slice(0, -1);
}

function expectAdvice(folder: string, advice: RegExp): void {
  const errors = errorsIn(folder);
  expect(errors).toEqual([
    expect.stringContaining('its addon'),
    expect.stringContaining('its simulator'),
  ]);
  for (const error of errors) expect(error).toMatch(advice);
  if (!advice.source.includes(' `npm')) expect(errors.join()).not.toContain('`npm rebuild');
}

test('a prebuilt pair for this system loads with no build', () => {
  placeBinaries(`${IN_NPM}/${PREBUILT}`, 'sound');
  expect(errorsIn(`${IN_NPM}/dist/native`)).toEqual([]);
});

test('a local build is chosen over a prebuilt pair, unless it is unfinished', () => {
  placeBinaries(`${IN_NPM}/${PREBUILT}`, 'sound');
  placeBinaries(`${IN_NPM}/build/Release`, 'broken');
  expectAdvice(`${IN_NPM}/dist/native`, /another system\. Run `npm rebuild module-device`/);

  fs.rmSync(inFolder(`${IN_NPM}/build/Release/${path.basename(SIMULATOR_PATH)}`));
  expect(errorsIn(`${IN_NPM}/dist/native`)).toEqual([]);
});

test('MODULE_DEVICE_BINARIES is chosen over both', () => {
  placeBinaries(`${IN_NPM}/build/Release`, 'sound');
  const errors = errorsIn(`${IN_NPM}/dist/native`, { MODULE_DEVICE_BINARIES: inFolder('none') });
  expect(errors).toEqual(Array(2).fill(expect.stringContaining('Point MODULE_DEVICE_BINARIES')));
});

test('for a prebuilt pair that does not load, the advice is to build', () => {
  placeBinaries(`${IN_NPM}/${PREBUILT}`, 'broken');
  expectAdvice(`${IN_NPM}/dist/native`, /does not suit this system.* Run `npm rebuild/);
});

test('in a clone, it is to build', () => {
  write('clone/src/index.ts');
  expectAdvice('clone/dist/native', /Run `npm run build:addon`/);
});

test('under npm, it names the system that has no binary, and is to rebuild', () => {
  placeBinaries(`${IN_NPM}/prebuilds/aix-ppc64`, 'sound');
  expect(errorsIn(`${IN_NPM}/dist/native`)[0]).toContain(`no prebuilt binary for ${systemName()}`);
  expectAdvice(`${IN_NPM}/dist/native`, /Run `npm rebuild module-device`/);
});

test('away from the package, it is to mark the package external', () => {
  expectAdvice('app/bundle', /bundled.*--external:module-device/);
});

test.each([IN_PNPM, `pnpm/store/v10/links/module-device/${IN_NPM}`])(
  'in %s, it is to approve the build',
  (folder) => {
    expectAdvice(`${folder}/dist/native`, /pnpm approve-builds/);
  },
);

test("in pnpm's flat layout too", () => {
  write('node_modules/.modules.yaml');
  expectAdvice(`${IN_NPM}/dist/native`, /pnpm approve-builds/);
});

test('for a build of pnpm that does not load, it is to rebuild with pnpm', () => {
  placeBinaries(`${IN_PNPM}/build/Release`, 'broken');
  expectAdvice(`${IN_PNPM}/dist/native`, /another system\. Run `pnpm rebuild module-device`/);
});
