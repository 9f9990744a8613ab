// Prints the C++ sources under the given folders, for binding.gyp.
const fs = require('node:fs');
const path = require('node:path');

for (const folder of process.argv.slice(2)) {
  const files = fs.readdirSync(folder, { recursive: true });
  const sources = files.filter((file) => file.endsWith('.cc'));
  for (const file of sources.sort()) {
    console.log(path.posix.join(folder, file));
  }
}
