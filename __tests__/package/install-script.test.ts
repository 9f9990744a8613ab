import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { ADDON_PATH, SIMULATOR_PATH, systemName } from '../../src/native/binaries';
import { useFolder } from '../support/files';
import { ROOT, runNode } from '../support/programs';
import { describeWith } from '../support/system';

/** Runs the install script with a stand-in for node-gyp, which prints its arguments. */
function install(env: NodeJS.ProcessEnv, exitCode = 0, root = ROOT) {
  const folder = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  try {
    const script = `#!/bin/sh\necho "$@"\nexit ${exitCode}\n`;
    writeFileSync(path.join(folder, 'node-gyp'), script, { mode: 0o755 });
    return runNode([path.join(root, 'scripts', 'build-addon.js')], { PATH: folder, ...env });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const FROM_GIT = { _PACOTE_NO_PREPARE_: 'git+file:///clone' };

/** Runs a copy of the prepare script in a package with these folders, with a stand-in for npm. */
function prepare(...folders: string[]) {
  const root = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  try {
    for (const folder of folders) mkdirSync(path.join(root, folder));
    const script = path.join(root, 'scripts', 'prepare.js');
    cpSync(path.join(ROOT, 'scripts', 'prepare.js'), script);
    writeFileSync(path.join(root, 'npm'), '#!/bin/sh\necho "$@"\nexit 2\n', { mode: 0o755 });
    return runNode([script], { PATH: root });
  } finally {
    rmSync(root, { recursive: true });
  }
}

describeWith('POSIX')('with shell scripts as stand-ins', () => {
  test.each([
    ['in a checkout', { npm_config_local_prefix: ROOT }],
    ['in a project', { npm_config_local_prefix: tmpdir() }],
    ['for another package from git', { ...FROM_GIT, npm_config_local_prefix: tmpdir() }],
  ])('builds the addon %s', (_where, env) => {
    const { status, stdout } = install(env);
    expect(stdout).toMatch(/^configure build/);
    expect(status).toBe(0);
  });

  test('does not build in the clone that npm only packs', () => {
    const result = install({ ...FROM_GIT, npm_config_local_prefix: ROOT });
    expect(result).toMatchObject({ status: 0, stdout: '' });
  });

  test('says what a failed build needs', () => {
    const { status, stderr } = install({}, 2);
    expect(stderr).toMatch(/C\+\+17 compiler.*npm rebuild module-device/);
    expect(status).toBe(1);
  });

  describe('in an installed package', () => {
    const inPackage = useFolder();
    const prebuilt = (file: string) => inPackage(path.join('prebuilds', systemName(), file));
    const installIt = (env = {}) => install(env, 0, inPackage('.'));

    beforeEach(() => {
      for (const part of ['scripts/build-addon.js', 'dist/native']) {
        cpSync(path.join(ROOT, part), inPackage(part), { recursive: true });
      }
      for (const file of [ADDON_PATH, SIMULATOR_PATH]) cpSync(file, prebuilt(path.basename(file)));
    });

    test('builds nothing if the prebuilt binaries load, and removes an earlier build', () => {
      mkdirSync(inPackage('build'));
      expect(installIt()).toMatchObject({ status: 0, stdout: '' });
      expect(existsSync(inPackage('build'))).toBe(false);
    });

    test('builds when asked to', () => {
      expect(installIt({ npm_config_build_from_source: 'true' }).stdout).toMatch(
        /^configure build/,
      );
    });

    test.each([
      ['is missing', rmSync],
      ['does not load', (file: string) => writeFileSync(file, 'for another system')],
    ])('builds if one %s', (_why, spoil) => {
      spoil(prebuilt(path.basename(SIMULATOR_PATH)));
      expect(installIt().stdout).toMatch(/^configure build/);
    });
  });

  test('prepares a checkout by building it, and an installed package by doing nothing', () => {
    expect(prepare('src')).toMatchObject({ status: 2, stdout: 'run build\n' });
    expect(prepare('dist')).toMatchObject({ status: 0, stdout: '' });
  });
});
