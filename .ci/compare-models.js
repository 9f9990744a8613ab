// Compares examples/models with transformers, on the real checkpoints.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { listDevices } = require('module-device');
const { simulateCuda } = require('module-device/testing');
const { modelFolder } = require('../out/examples/hub');
const { embed, loadBert } = require('../out/examples/models/bert');
const { generate, loadGpt2 } = require('../out/examples/models/gpt2');
const { loadTokenizer } = require('../out/examples/models/pretrained');

const TOLERANCE = 1e-4;

async function checkBert(folder, expected, device, label) {
  const tokenizer = loadTokenizer(folder);
  const ids = expected.sentences.map((sentence) => tokenizer.encode(sentence).ids);
  assert.deepEqual(ids, expected.ids);

  const model = await loadBert(folder, { device });
  const actual = embed(model, ids).toArray().flat();
  model.dispose();
  const wanted = expected.embeddings.flat();
  assert.equal(actual.length, wanted.length);
  const error = Math.max(...wanted.map((value, index) => Math.abs(value - actual[index])));
  console.log(`MiniLM on ${label}: the embeddings differ by at most ${error.toExponential(1)}.`);
  assert.ok(error <= TOLERANCE, `That is more than ${TOLERANCE}.`);
}

async function checkGpt2(folder, expected, device, label) {
  const ids = loadTokenizer(folder).encode(expected.prompt).ids;
  assert.deepEqual(ids, expected.ids);

  const model = await loadGpt2(folder, { device });
  assert.deepEqual([...generate(model, ids, expected.tokens.length)], expected.tokens);
  model.dispose();
  console.log(`distilgpt2 on ${label}: the same ${expected.tokens.length} tokens.`);
}

async function main() {
  const bert = await modelFolder('sentence-transformers/all-MiniLM-L6-v2');
  const gpt2 = await modelFolder('distilbert/distilgpt2');
  const script = ['scripts/fixtures/models.py', 'results', bert, gpt2];
  const output = execFileSync(process.env.MODULE_DEVICE_PYTHON, script, { maxBuffer: 2 ** 26 });
  const expected = JSON.parse(output);

  const devices = listDevices().map(String);
  assert.ok(devices.includes('webgpu:0'), 'There is no WebGPU adapter.');
  for (const device of devices) {
    await checkBert(bert, expected.bert, device, device);
    await checkGpt2(gpt2, expected.gpt2, device, device);
  }

  const simulation = simulateCuda();
  await checkBert(bert, expected.bert, 'cuda:0', 'the simulator');
  simulation.dispose();
}

void main();
