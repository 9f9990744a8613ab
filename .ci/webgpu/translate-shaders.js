// Translates each WGSL shader to Metal and HLSL with naga. That shows that a second compiler
// accepts it and that both languages can express it, not that Apple's or Microsoft's compiler takes
// the result.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { SHADER_FOLDER } = require('../../dist/runtime/webgpu/kernels/source');
const { link } = require('../../dist/runtime/webgpu/link');
const { WRITE_BITS_SHADER } = require('../../dist/runtime/webgpu/worker/write-bits');
const { shaderVariants } = require('./shader-variants');

const naga = require(require.resolve('naga-wasm', { paths: [process.argv[2]] }));

function translate(wgsl) {
  const module = naga.parseWgsl(wgsl);
  const info = naga.validate(module);
  assert.match(naga.writeMsl(module, info, { langVersion: [2, 3] }), /kernel void main_?\(/);
  assert.match(naga.writeHlsl(module, info, { shaderModel: '5_1' }), /\[numthreads\(/);
  module.free();
  info.free();
}

/** All the operands overlap, in a range that takes two bindings. */
function sharedLayout({ operands }) {
  return { rangeOf: Object.keys(operands).map(() => 0), partCounts: [2], partBytes: 2 ** 27 };
}

translate(WRITE_BITS_SHADER);
const variants = shaderVariants();
for (const [name, source] of variants) {
  try {
    translate(link(source));
    translate(link(source, sharedLayout(source)));
  } catch (error) {
    console.error(`${name}: ${error.formatted ?? error.message}`);
    process.exitCode = 1;
  }
}

// A file is known by its opening comment, up to any word that a launch replaces.
const codes = [...variants.values()].map(({ code }) => code);
const files = fs.readdirSync(SHADER_FOLDER, { recursive: true }).filter((f) => f.endsWith('.wgsl'));
const unused = files.filter((file) => {
  const [opening] = fs.readFileSync(path.join(SHADER_FOLDER, file), 'utf8').split(/^[^/]|\$/m);
  return !codes.some((code) => code.includes(opening));
});
assert.deepEqual(unused, [], 'No launch in shader-variants.js uses these files.');
console.log(`Tried ${variants.size} shaders, made of ${files.length} files, in Metal and HLSL.`);
