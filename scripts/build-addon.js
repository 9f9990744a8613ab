// Builds the addon and the simulator from source. As the install script of a package, it does so
// only if the prebuilt ones do not load.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const root = path.join(__dirname, '..');

const TOOLCHAINS = {
  linux:
    'a C++17 compiler, make and Python 3 (Debian, Ubuntu: `apt install g++ make python3`; ' +
    'Fedora: `dnf install gcc-c++ make python3`; Alpine: `apk add g++ make python3`)',
  darwin: "Apple's command line tools (`xcode-select --install`)",
  win32: "zig on the PATH (`winget install zig.zig`). Visual Studio's compiler cannot build it",
};

function prebuiltBinariesLoad() {
  const isClone = fs.existsSync(path.join(root, 'src'));
  if (isClone || process.env.npm_config_build_from_source === 'true') return false;

  // In another process, since a binary for the wrong system can crash the one that loads it.
  const program = `
    require('./dist/native/addon').addon();
    require('./dist/native/simulator').simulator();`;
  const { prebuiltFolder } = require('../dist/native/binaries');
  const env = { ...process.env, MODULE_DEVICE_BINARIES: prebuiltFolder() };
  return spawnSync(process.execPath, ['--eval', program], { cwd: root, env }).status === 0;
}

function buildWithNodeGyp() {
  // There is no download when Node ships its own headers.
  const nodeRoot = path.resolve(fs.realpathSync(process.execPath), '..', '..');
  const env = { ...process.env };
  if (fs.existsSync(path.join(nodeRoot, 'include', 'node', 'node_api.h'))) {
    env.npm_config_nodedir ??= nodeRoot;
  }

  // npm puts its own node-gyp on the PATH of the scripts that it runs.
  const args = ['configure', 'build', '--loglevel=warn', `--jobs=${os.availableParallelism()}`];
  const { status, error } = spawnSync('node-gyp', args, { cwd: root, env, stdio: 'inherit' });
  if (status !== 0) throw error ?? new Error('node-gyp failed.');
}

// The loops use the vector types of GCC and Clang, so Windows gets the prebuilt binary's compiler.
async function buildWithZig() {
  if (process.arch !== 'x64') throw new Error('On Windows, use the x64 build of Node.');
  const { build } = require('./cross-build/build');
  await build('win32-x64', { folder: path.join(root, 'build', 'Release') });
}

async function main() {
  // To install from git, npm prepares a temporary clone, packs it without `build`, and installs
  // that. Only the second needs the addon. Should npm stop setting this variable, both build it.
  const isPreparedForPacking =
    process.env._PACOTE_NO_PREPARE_ !== undefined && process.env.npm_config_local_prefix === root;
  if (isPreparedForPacking) return;

  if (prebuiltBinariesLoad()) {
    // An earlier build, perhaps for another system, would be chosen over them.
    fs.rmSync(path.join(root, 'build'), { recursive: true, force: true });
  } else if (process.platform === 'win32') {
    await buildWithZig();
  } else {
    buildWithNodeGyp();
  }
}

main().catch((error) => {
  const toolchain = TOOLCHAINS[process.platform] ?? 'a C++17 compiler, GNU make and Python 3';
  console.error(
    `${error.message}\nmodule-device could not build its addon. It needs ${toolchain}. ` +
      'It needs no CUDA toolkit. Install what is missing, then run `npm rebuild module-device`, ' +
      'or repeat the install.',
  );
  process.exitCode = 1;
});
