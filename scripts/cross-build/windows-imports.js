// On Windows a library names the file that each of its imports comes from. Node-API's come from
// whichever program loads it, so they are looked up at load time, and nothing is linked for them.
const fs = require('node:fs');
const path = require('node:path');

const HEADERS = ['js_native_api.h', 'node_api.h'];

/** C++ that defines the pointer `__imp_NAME`, which each call to an imported function goes through. */
function windowsImports(headerFolder) {
  const text = HEADERS.map((name) => fs.readFileSync(path.join(headerFolder, name), 'utf8')).join();
  const matches = text.matchAll(/NAPI_EXTERN[\w\s]+?\b((?:napi|node_api)_\w+)\s*\(/g);
  const names = [...new Set(Array.from(matches, ([, name]) => name))].sort();
  return [
    '#include "platform/windows/system.h"',
    'extern "C" {',
    ...names.map((name) => `void* __imp_${name} = md::platform::hostFunction("${name}");`),
    '}\n',
  ].join('\n');
}

module.exports = { windowsImports };
