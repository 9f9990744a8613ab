// Writes the C++ file that holds the kernels' PTX, for binding.gyp. With no argument it lists the
// PTX files instead.
const fs = require('node:fs');
const path = require('node:path');

const FOLDER = 'addon/cuda/ptx';
const files = fs
  .readdirSync(FOLDER)
  .filter((file) => file.endsWith('.ptx'))
  .sort()
  .map((file) => path.posix.join(FOLDER, file));

const [output] = process.argv.slice(2);
if (output === undefined) {
  console.log(files.join('\n'));
} else {
  const definitions = files.map((file) => {
    const text = fs.readFileSync(file, 'utf8');
    return `const char md::cuda::ptx::${path.basename(file, '.ptx')}[] = R"ptx(${text})ptx";\n`;
  });
  fs.writeFileSync(output, ['#include "cuda/compute/ptx.h"\n', ...definitions].join('\n'));
}
