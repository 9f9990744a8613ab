// Writes the C++ file that holds the kernels' PTX. With no argument it lists the PTX files instead.
const fs = require('node:fs');
const path = require('node:path');

const FOLDER = 'addon/cuda/ptx';
const files = fs
  .readdirSync(path.join(__dirname, '..', FOLDER))
  .filter((file) => file.endsWith('.ptx'))
  .sort()
  .map((file) => path.posix.join(FOLDER, file));

function write(output) {
  const names = files.map((file) => path.basename(file, '.ptx'));
  const definitions = files.map(
    (file, at) => `extern const char ${names[at]}[] = R"ptx(${fs.readFileSync(file, 'utf8')})ptx";`,
  );
  const lines = [
    '#include "cuda/compute/ptx.h"',
    'namespace md::cuda::ptx {',
    ...definitions,
    `std::vector<const char*> all() { return {${names.join(', ')}}; }`,
    '}\n',
  ];
  fs.writeFileSync(output, lines.join('\n'));
}

module.exports = { files };

if (require.main === module) {
  const [output] = process.argv.slice(2);
  if (output === undefined) console.log(files.join('\n'));
  else write(output);
}
