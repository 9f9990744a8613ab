// Compiles and links the addon and the simulator for one target.
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');
const { recipe } = require('../addon-recipe');
const { cached, textWithHeaders } = require('./cache');
const { TARGETS } = require('./targets');
const { windowsImports } = require('./windows-imports');

const root = path.join(__dirname, '..', '..');

// Node-API's headers are the same for every system.
const INCLUDE_FOLDERS = [
  path.join(root, 'addon'),
  path.dirname(require.resolve('node-addon-api')),
  require('node-api-headers').include_dir,
];

const COMPILE_FLAGS = ['-fPIC', '-g0', '-ffunction-sections', '-fdata-sections'];

// Most of the time that Clang spends on a small file goes to these.
const STANDARD_HEADERS = `algorithm array atomic chrono cmath condition_variable cstring deque
  functional limits map memory mutex optional stdexcept string thread unordered_map vector`;

let freeCores = os.availableParallelism();
const waitingForCore = [];

/** Runs a program once a core is free, and gives what it printed. Its warnings are passed on. */
async function run([program, ...args], cwd = root) {
  if (--freeCores < 0) await new Promise((resolve) => waitingForCore.push(resolve));
  try {
    const options = { cwd, maxBuffer: Infinity };
    const { stdout, stderr } = await promisify(execFile)(program, args, options);
    process.stderr.write(stderr);
    return stdout;
  } catch (cause) {
    throw new Error(cause.stderr || cause.message, { cause });
  } finally {
    freeCores++;
    waitingForCore.shift()?.();
  }
}

/** As `Promise.all`, but it waits for everything and reports every failure. */
async function finishAll(promises) {
  const results = await Promise.allSettled(promises);
  const failures = results.filter(({ status }) => status === 'rejected');
  if (failures.length > 0) throw new Error(failures.map(({ reason }) => reason.message).join('\n'));
  return results.map(({ value }) => value);
}

/** What tells this compiler's output from another's, wherever it is installed. */
async function identityOf({ compiler, remedy }) {
  // zig leaves an empty a.o where it is asked for its version.
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'module-device-'));
  try {
    const version = await run([...compiler, '--version'], scratch);
    return [version.split('\n')[0], ...compiler.slice(1)];
  } catch (cause) {
    throw new Error(`${compiler[0]} did not run. ${remedy}`, { cause });
  } finally {
    fs.rmSync(scratch, { recursive: true });
  }
}

function ptxSource() {
  const script = path.join(root, 'scripts', 'embed-ptx.js');
  const inputs = [script, ...require(script).files.map((file) => path.join(root, file))];
  const texts = inputs.map((file) => fs.readFileSync(file, 'utf8'));
  return cached('ptx.cc', [...require(script).files, ...texts], (output) =>
    run([process.execPath, script, output]),
  );
}

function windowsImportsSource() {
  const text = windowsImports(INCLUDE_FOLDERS.at(-1));
  return cached('imports.cc', [text], (output) => fs.writeFileSync(output, text));
}

/** The flags with which Clang reads the standard headers precompiled. */
async function precompileHeaders(flags, target) {
  const text = STANDARD_HEADERS.replace(/(\w+)\s*/g, '#include <$1>\n');
  const header = await cached('standard.hh', [text], (output) => fs.writeFileSync(output, text));
  const asHeader = ['-Xclang', '-fno-pch-timestamp', '-x', 'c++-header'];
  const precompiled = await cached(
    'standard.pch',
    [target.compiler[0], ...target.identity, ...flags, header],
    (output) => run([...target.compiler, ...flags, ...asHeader, header, '-o', output]),
  );
  return ['-include-pch', precompiled];
}

function compileAll(sources, flags, target) {
  const includes = INCLUDE_FOLDERS.map((folder) => `-I${folder}`);
  let headerFlags;

  function compile(source) {
    const readTexts = () => textWithHeaders(path.resolve(root, source), INCLUDE_FOLDERS);
    const texts = readTexts();
    const inputs = [...target.identity, ...flags, ...texts];
    return cached(`${path.basename(source)}.o`, inputs, async (output) => {
      headerFlags ??= target.isClang ? precompileHeaders(flags, target) : [];
      const all = [...flags, ...includes, ...(await headerFlags)];
      await run([...target.compiler, ...all, '-c', source, '-o', output]);
      // The object would be cached under the text that it was not made from.
      if (readTexts().join() !== texts.join()) throw new Error(`${source} changed. Build again.`);
    });
  }
  return finishAll(sources.map(compile));
}

function link(library, objects, target) {
  // Optimising here chooses zig's optimised C++ library, which it then builds only once.
  const flags = ['-shared', '-s', '-O2', ...target.linkFlags];
  const inputs = [...target.identity, ...flags, ...library.exports, ...objects];
  return cached(`${library.name}.${library.extension}`, inputs, (output) => {
    // The C++ library is linked in, and its symbols must not stand in for Node's.
    if (target.platform === 'linux') {
      fs.writeFileSync(`${output}.map`, `{ global: ${library.exports.join('; ')}; local: *; };`);
      flags.push(`-Wl,--version-script=${output}.map`);
    }
    return run([...target.compiler, ...objects, ...flags, '-o', output]);
  });
}

/**
 * Builds both libraries into `folder`, with `flags` after the usual ones. With `only`, it compiles
 * the sources whose paths contain that text, and links nothing.
 */
async function build(name, { folder, flags = [], only }) {
  const [platform] = name.split('-');
  const target = { ...TARGETS[name], platform, identity: await identityOf(TARGETS[name]) };

  async function buildLibrary(library) {
    const defines = library.defines.map((define) => `-D${define}`);
    const usual = ['-O3', ...COMPILE_FLAGS, ...target.compileFlags, ...defines, ...library.flags];
    const sources = [...library.sources, ...(library.embedsPtx ? [await ptxSource()] : [])];
    if (platform === 'win32') sources.push(await windowsImportsSource());
    const chosen = sources.filter((source) => source.includes(only ?? ''));
    const objects = await compileAll(chosen, [...usual, ...flags], target);
    if (only !== undefined) return;

    const linked = await link(library, objects, target);
    const output = path.join(folder, path.basename(linked));
    fs.mkdirSync(folder, { recursive: true });
    // A process that has the old file mapped would crash if it were overwritten in place.
    fs.rmSync(output, { force: true });
    fs.copyFileSync(linked, output);
  }

  await finishAll(Object.values(recipe(platform)).map(buildLibrary));
}

module.exports = { build, finishAll };
