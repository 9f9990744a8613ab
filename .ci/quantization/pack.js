// Loads SmolLM2 in a format, checks it, and saves it to a file. It prints the model's folder.
const assert = require('node:assert/strict');
const { readFileSync } = require('node:fs');
const { crossEntropy, noGrad, saveModel, tensor } = require('module-device');
const { modelFolder } = require('../../out/examples/hub');
const { generate, loadLlama } = require('../../out/examples/models/llama');
const { loadTokenizer } = require('../../out/examples/models/pretrained');

const MIB = 2 ** 20;

/** The most that a format may add to the float model's loss, in nats a token. */
const ADDED_LOSS = { q8_0: 0.03, q4_0: 0.5 };

function lossOf(model, ids) {
  const logits = noGrad(() => model.forward(tensor([ids.slice(0, -1)], { dtype: 'int32' })));
  return crossEntropy(logits.squeeze(0), tensor(ids.slice(1), { dtype: 'int64' })).item();
}

async function main(format, file) {
  const folder = await modelFolder('HuggingFaceTB/SmolLM2-135M-Instruct');
  const before = process.memoryUsage.rss();
  const model = await loadLlama(folder, { quantize: format });
  const packed = model.parameters().reduce((sum, { nbytes }) => sum + nbytes, 0);
  const added = (process.resourceUsage().maxRSS * 1024 - before - packed) / MIB;
  console.error(
    `${format}: ${(packed / MIB).toFixed(1)} MiB, and ${added.toFixed(1)} more to load`,
  );
  assert.ok(added < 64, 'The load took 64 MiB or more beyond the packed size.');

  const tokenizer = loadTokenizer(folder);
  const { ids: prompt } = tokenizer.encode(
    'The capital of Italy is Rome. The capital of France is',
  );
  assert.equal(tokenizer.decode([...generate(model, prompt, 1)]), ' Paris');

  const text = readFileSync('/usr/share/common-licenses/GPL-3', 'utf8');
  const ids = tokenizer.encode(text).ids.slice(0, 256);
  const [loss, floatLoss] = [lossOf(model, ids), lossOf(await loadLlama(folder), ids)];
  console.error(`${format}: a loss of ${loss.toFixed(3)}, and ${floatLoss.toFixed(3)} in float32`);
  assert.ok(Math.abs(loss - floatLoss) < ADDED_LOSS[format], 'The losses are too far apart.');

  await saveModel(model, file);
  console.log(folder);
}

void main(...process.argv.slice(2));
