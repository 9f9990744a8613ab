// Builds the prebuilt binaries into prebuilds/TARGET: those named, or else all of them.
//
//   node scripts/cross-build [TARGET...] [--unoptimized] [--only TEXT]
//
// `--unoptimized` compiles several times sooner. `--only` compiles just the sources whose paths
// contain the text, and links nothing.
const path = require('node:path');
const { parseArgs } = require('node:util');
const { build, finishAll } = require('./build');
const { TARGETS } = require('./targets');

async function main() {
  const { values, positionals } = parseArgs({
    options: { unoptimized: { type: 'boolean' }, only: { type: 'string' } },
    allowPositionals: true,
  });
  const known = Object.keys(TARGETS);
  const unknown = positionals.find((name) => !known.includes(name));
  if (unknown) throw new Error(`There is no target '${unknown}'. Choose from ${known.join(', ')}.`);

  const flags = ['-Werror', ...(values.unoptimized ? ['-O0'] : [])];
  async function buildTarget(name) {
    const folder = path.join(__dirname, '..', '..', 'prebuilds', name);
    await build(name, { folder, flags, only: values.only });
    console.error(`Built ${name} after ${Math.round(process.uptime())} s.`);
  }
  await finishAll((positionals.length > 0 ? positionals : known).map(buildTarget));
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
