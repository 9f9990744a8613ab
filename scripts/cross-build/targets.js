// The systems that get a prebuilt binary, and the compiler for each.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

/** Where `.ci/install-tools` puts the compilers. */
const TOOLS =
  process.env.MODULE_DEVICE_TOOLS ??
  path.join(process.env.XDG_CACHE_HOME ?? path.join(os.homedir(), '.cache'), 'module-device');

/** A program of the tools folder, or else the one of that name on the PATH. */
function tool(file) {
  const installed = path.join(TOOLS, file);
  return fs.existsSync(installed) ? installed : path.basename(file);
}

function zig(triple, ...compileFlags) {
  return {
    compiler: [tool('zig/ziglang/zig'), 'c++', '-target', triple],
    isClang: true,
    // Unoptimised, zig would turn on the undefined-behaviour sanitizer.
    compileFlags: ['-fno-sanitize=undefined', ...compileFlags],
    remedy: 'Install zig (ziglang.org), and put it on the PATH.',
  };
}

const ELF_FLAGS = ['-pthread', '-ldl', '-Wl,-z,nodelete', '-Wl,--gc-sections'];

/** By the name of the folder in `prebuilds`, which src/native/binaries.ts chooses. */
const TARGETS = {
  // The compiler of most local builds, so that the commonest binary is as fast as they are.
  'linux-x64-glibc': {
    compiler: [tool('gcc/bin/x86_64-conda-linux-gnu-g++')],
    compileFlags: [],
    linkFlags: [...ELF_FLAGS, '-static-libstdc++', '-static-libgcc'],
    remedy: "Install conda-forge's gxx_impl_linux-64=12 and sysroot_linux-64=2.28.",
  },
  'linux-x64-musl': { ...zig('x86_64-linux-musl'), linkFlags: ELF_FLAGS },
  'linux-arm64-glibc': { ...zig('aarch64-linux-gnu.2.28'), linkFlags: ELF_FLAGS },
  'win32-x64': {
    // With this, Node's headers declare its functions as imports.
    ...zig('x86_64-windows-gnu', '-DBUILDING_NODE_EXTENSION'),
    linkFlags: ['-Wl,--gc-sections'],
  },
  // Node-API's functions are found in whichever program loads the library.
  'darwin-arm64': {
    ...zig('aarch64-macos.11.0'),
    linkFlags: ['-undefined', 'dynamic_lookup', '-Wl,-dead_strip'],
  },
};

module.exports = { TARGETS, TOOLS };
