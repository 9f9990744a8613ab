// A user's program that reaches each part of a prebuilt binary: threads, vector loops, files, C++
// exceptions and the simulator. Usage: smoke.js SYSTEM INSTRUCTION_SET,...
const assert = require('node:assert/strict');
const path = require('node:path');
const md = require('module-device');
const { expectClose, simulateCuda } = require('module-device/testing');

const [system, instructionSets] = process.argv.slice(2);

function checkBinary() {
  const folder = path.dirname(require.resolve('module-device/package.json'));
  const { ADDON_PATH, addon } = require(path.join(folder, 'dist', 'native', 'addon.js'));
  assert.equal(ADDON_PATH, path.join(folder, 'prebuilds', system, 'module_device.node'));
  assert.equal(addon().instructionSets().join(), instructionSets);
}

/** Large enough to be shared by threads. Sums of small integers are exact in any order. */
function checkProduct() {
  const size = 200;
  const row = md.arange(0, size).to('float32');
  const product = md
    .ones([size, size])
    .mul(row)
    .matmul(md.ones([size, size]));
  assert.deepEqual(new Set(product.toTypedArray()), new Set([(size * (size - 1)) / 2]));
}

function createModel() {
  return new md.Sequential(new md.Linear(64, 32), new md.LayerNorm(32), new md.Linear(32, 8));
}

async function checkModel() {
  const model = createModel();
  const x = md.randn([3, 64]);
  const expected = model.forward(x).softmax(1);
  await md.saveModel(model, 'model.safetensors');

  const simulation = simulateCuda();
  const loaded = createModel();
  await md.loadModel(loaded, 'model.safetensors');
  await loaded.toAsync('cuda');
  expectClose(loaded.forward(x.cuda()).softmax(1).cpu(), expected, { atol: 1e-5 });
  assert.throws(() => md.empty([2 ** 40], { device: 'cuda' }), md.OutOfMemoryError);
  simulation[Symbol.dispose]();

  md.quantizeModel(model, { format: 'q8_0' });
  expectClose(model.forward(x).softmax(1), expected, { atol: 0.02 });
}

/** Ten times what the GPU holds, and none of it disposed. */
function checkReclaiming() {
  const simulation = simulateCuda({ memory: 2 ** 24 });
  for (let count = 0; count < 160; count++) md.empty([2 ** 18], { device: 'cuda' });
  simulation[Symbol.dispose]();
}

/** With equal keys, each query gets the mean of the values. */
function checkAttention() {
  const value = md.randn([1, 4, 256, 64]);
  const query = md.randn(value.shape);
  const result = md.scaledDotProductAttention(query, md.ones(value.shape), value);
  expectClose(result.slice(2, 255, 256).squeeze(2), value.mean(2), { atol: 1e-5 });
}

async function main() {
  checkBinary();
  md.manualSeed(0);
  md.setNumThreads(3);
  checkProduct();
  checkAttention();
  checkReclaiming();
  await checkModel();
  console.log(`The program ran on ${system}, with ${instructionSets}.`);
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
