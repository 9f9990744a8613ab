// Makes module-device-VERSION.tgz, with a prebuilt binary for each system, in the folder given or
// else the current one.
const { execSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { name, version } = require('../package.json');

const MAX_BYTES = 10e6;

const root = path.join(__dirname, '..');
const file = `${name}-${version}.tgz`;
const tarball = path.resolve(process.argv[2] ?? '.', file);

function run(command) {
  execSync(command, { cwd: root, stdio: ['ignore', 'ignore', 'inherit'] });
}

// Nothing of an earlier build may reach the package.
fs.rmSync(path.join(root, 'prebuilds'), { recursive: true, force: true });
run('node scripts/cross-build');
fs.rmSync(path.join(root, 'dist'), { recursive: true, force: true });
fs.mkdirSync(path.dirname(tarball), { recursive: true });
// This compiles the TypeScript too, through the `prepare` script.
run(`npm pack --silent --pack-destination "${path.dirname(tarball)}"`);

const { size } = fs.statSync(tarball);
console.log(`${tarball}: ${(size / 1e6).toFixed(1)} MB`);
if (size >= MAX_BYTES) {
  console.error(`It must be under ${MAX_BYTES / 1e6} MB.`);
  process.exitCode = 1;
}
