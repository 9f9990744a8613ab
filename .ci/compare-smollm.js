// Compares examples/models/llama.ts and the chat program with transformers, on the real SmolLM2.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { describePlacement, listDevices, noGrad, tensor } = require('module-device');
const { modelFolder } = require('../out/examples/hub');
const { KeyValueCache } = require('../out/examples/models/attention');
const { generate, loadLlama } = require('../out/examples/models/llama');

const QUESTION = 'Why is the sky blue?';
/** The logits reach about 30. */
const TOLERANCE = 1e-3;

function checkLogits(model, expected) {
  const ids = tensor([expected.ids], { dtype: 'int32', device: model.device });
  const cache = new KeyValueCache(expected.ids.length);
  const logits = noGrad(() => model.forward(ids, cache)).reshape([-1]);
  const error = logits.cpu().sub(tensor(expected.logits)).abs().max().item();
  assert.ok(error <= TOLERANCE, `The logits differ by ${error}.`);
  return error.toExponential(1);
}

async function checkModel(folder, expected, label, options) {
  const model = await loadLlama(folder, options);
  const isOffloaded = JSON.stringify(describePlacement(model)).includes('"disk"');
  assert.equal(isOffloaded, 'maxMemory' in options);
  const error = checkLogits(model, expected);
  assert.deepEqual([...generate(model, expected.ids, expected.tokens.length)], expected.tokens);
  model.dispose();
  console.log(
    `SmolLM2 ${label}: the same ${expected.tokens.length} tokens, logits within ${error}.`,
  );
}

function chat(args, input) {
  const program = ['out/examples/chat.js', '--device', 'cpu', '--temperature', '0', ...args];
  const output = execFileSync(process.execPath, program, { input, encoding: 'utf8' });
  console.log(output);
  return output;
}

async function main() {
  const folder = await modelFolder('HuggingFaceTB/SmolLM2-135M-Instruct');
  const script = ['scripts/fixtures/models.py', 'chat', folder, QUESTION];
  const output = execFileSync(process.env.MODULE_DEVICE_PYTHON, script, { maxBuffer: 2 ** 26 });
  const expected = JSON.parse(output);

  const devices = listDevices().map(String);
  assert.ok(devices.includes('webgpu:0'), 'There is no WebGPU adapter.');
  for (const device of devices) {
    await checkModel(folder, expected, `on ${device}`, { device });
  }
  const offloading = { deviceMap: 'auto', maxMemory: { cpu: '400MiB' } };
  await checkModel(folder, expected, 'offloaded to disk', offloading);

  const length = String(expected.tokens.length);
  assert.equal(chat(['--dtype', 'float32', '--tokens', length, QUESTION]), `${expected.answer}\n`);
  // The second answer needs the first question.
  const questions = 'What is the capital of France?\nAnd of Italy?\n';
  const small = ['--quantize', 'q8_0', '--max-memory', '100MiB', '--tokens', '10'];
  assert.match(chat(small, questions), /Paris.*\n.*Rome/s);
}

void main();
