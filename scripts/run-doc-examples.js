// Compiles and runs every TypeScript block of the README and the manual, as a user's program.
// Run it in a folder where the package is installed. A block marked "ts fragment" is left out.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const root = path.join(__dirname, '..');
const manual = fs.readdirSync(path.join(root, 'docs')).map((page) => path.join('docs', page));

const programs = ['README.md', ...manual].flatMap((page) => {
  const text = fs.readFileSync(path.join(root, page), 'utf8');
  return Array.from(text.matchAll(/^```ts\n(.*?)^```$/gms), ([, source], index) => {
    const name = `${path.basename(page, '.md')}-${index + 1}`;
    fs.writeFileSync(`${name}.mts`, source);
    return name;
  });
});
if (programs.length === 0) throw new Error('The manual has no examples.');

const run = (...args) =>
  execFileSync(process.execPath, args, { stdio: ['ignore', 'inherit', 'inherit'] });

run(
  require.resolve('typescript/bin/tsc'),
  ...['--strict', '--target', 'es2022', '--module', 'node16', '--types', 'node'],
  ...programs.map((name) => `${name}.mts`),
);
for (const name of programs) {
  console.log(`-- ${name}`);
  run('-r', 'module-device/simulate', `${name}.mjs`);
}
console.log(`${programs.length} examples ran.`);
