// Builds the addon and the simulator, without a download when Node ships its own headers.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const root = path.join(__dirname, '..');

// To install from git, npm prepares a temporary clone, packs it without `build`, and installs that.
// Only the second needs the addon. Should npm stop setting this variable, both build it.
const isPreparedForPacking =
  process.env._PACOTE_NO_PREPARE_ !== undefined && process.env.npm_config_local_prefix === root;
if (isPreparedForPacking) process.exit(0);

const args = ['configure', 'build', '--loglevel=warn', `--jobs=${os.availableParallelism()}`];

const nodeRoot = path.resolve(fs.realpathSync(process.execPath), '..', '..');
const environment = { ...process.env };
if (fs.existsSync(path.join(nodeRoot, 'include', 'node', 'node_api.h'))) {
  environment.npm_config_nodedir ??= nodeRoot;
}

// npm puts its own node-gyp on the PATH of the scripts that it runs.
const { status, error } = spawnSync('node-gyp', args, {
  cwd: root,
  env: environment,
  stdio: 'inherit',
});

if (status !== 0) {
  console.error(
    `module-device could not build its addon${error ? ` (${error.message})` : ''}. ` +
      'It needs a C++17 compiler, make and Python 3, but no CUDA toolkit. ' +
      'Install them, then run `npm rebuild module-device`.',
  );
  process.exitCode = 1;
}
