// What the addon and the simulator are compiled from, for both binding.gyp and cross-build.js.
// `node scripts/addon-recipe.js LIBRARY FIELD` prints one list for this system, for binding.gyp.
const fs = require('node:fs');
const path = require('node:path');

const root = path.join(__dirname, '..');

// Together, a system's folders implement the headers of addon/platform. Any other system gets the
// Linux ones, which have fallbacks.
const PLATFORM_FOLDERS = {
  linux: ['platform/posix', 'platform/linux'],
  darwin: ['platform/posix', 'platform/macos'],
  win32: ['platform/windows'],
};

const SIMULATOR_EXTENSIONS = { darwin: 'dylib', win32: 'dll' };

const COMMON_FLAGS = ['-std=c++17', '-Wall', '-Wextra', '-fvisibility=hidden'];

const NODE_ENTRY_POINTS = ['napi_register_module_v1', 'node_api_module_get_api_version_v1'];

function sourcesIn(folders) {
  return folders.flatMap((folder) =>
    fs
      .readdirSync(path.join(root, 'addon', folder), { recursive: true })
      .filter((file) => file.endsWith('.cc'))
      .map((file) => path.posix.join('addon', folder, ...file.split(path.sep)))
      .sort(),
  );
}

/** The two libraries for a `process.platform`. `exports` are patterns of the only visible symbols. */
function recipe(platform) {
  const platformFolders = PLATFORM_FOLDERS[platform] ?? PLATFORM_FOLDERS.linux;
  const addon = {
    name: 'module_device',
    extension: 'node',
    sources: sourcesIn([
      'kernels',
      'cpu',
      'cuda',
      'webgpu',
      'runtime',
      'distributed',
      'binding',
      ...platformFolders,
    ]),
    embedsPtx: true,
    defines: ['NAPI_VERSION=8', 'NAPI_CPP_EXCEPTIONS', 'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS'],
    // Neither changes a result. Without them, a loop with a square root or a choice stays scalar.
    flags: [...COMMON_FLAGS, '-fno-math-errno', '-fno-trapping-math'],
    exports: NODE_ENTRY_POINTS,
  };
  // A library with the CUDA driver's ABI. It shares no code with the addon.
  const simulator = {
    name: 'simulated_cuda',
    extension: SIMULATOR_EXTENSIONS[platform] ?? 'so',
    sources: sourcesIn(['simulator']),
    defines: ['NAPI_VERSION=8'],
    // PTX says exactly which products are fused with a sum.
    flags: [...COMMON_FLAGS, '-ffp-contract=off', '-fno-math-errno'],
    exports: [...NODE_ENTRY_POINTS, 'cu[A-Z]*', 'sim[A-Z]*'],
  };
  return { addon, simulator };
}

module.exports = { recipe };

if (require.main === module) {
  const [library, field] = process.argv.slice(2);
  console.log([recipe(process.platform)[library][field]].flat().join('\n'));
}
