/** distilgpt2 must give the same tokens wherever its weights are, and keep within each budget. */
const assert = require('node:assert/strict');
const { cuda, describePlacement } = require('module-device');
const { simulateCuda } = require('module-device/testing');
const { modelFolder } = require('../out/examples/hub');
const { generate, loadGpt2 } = require('../out/examples/models/gpt2');
const { loadTokenizer } = require('../out/examples/models/pretrained');

const MIB = 2 ** 20;

/** Few, since the simulator interprets every kernel. All but the first use the cache. */
const PROMPT = 'Once upon';
const TOKENS = 4;

/** What the activations of so short a text may take on top of the weights. */
const ACTIVATIONS = 2 * MIB;

/** The model has 312 MiB of weights, of which the embedding has 147 and each block 27. */
const CASES = [
  { name: 'split over two GPUs', gpus: [200, 200], cpu: 1024, places: ['cuda:0', 'cuda:1'] },
  { name: 'offloaded to the CPU', gpus: [210], cpu: 1024, places: ['cpu', 'cuda:0'] },
  { name: 'offloaded to disk, embedding and all', gpus: [160], cpu: 0, places: ['cuda:0', 'disk'] },
];

async function tokensWhenPlaced(folder, prompt, { gpus, cpu, places }) {
  const budgets = gpus.map((size) => size * MIB);
  // The GPUs have room to spare, so that only the library can be what keeps to the budget.
  const simulation = simulateCuda({ memory: budgets.map((budget) => budget + 64 * MIB) });
  const maxMemory = { ...Object.fromEntries(budgets.entries()), cpu: cpu * MIB };
  const model = await loadGpt2(folder, { deviceMap: 'auto', maxMemory });
  const stored = new Set(describePlacement(model).map((row) => row.storedOn));
  assert.deepEqual([...stored].sort(), places);

  const tokens = [...generate(model, prompt, TOKENS)];
  budgets.forEach((budget, gpu) => {
    const peak = cuda.maxMemoryAllocated(gpu);
    assert.ok(peak <= budget + ACTIVATIONS, `cuda:${gpu} held ${peak} bytes, of ${budget} allowed`);
  });
  assert.ok(simulation.stats().bytesDownloaded < MIB, 'weights were copied back from a GPU');
  model.dispose();
  simulation.dispose();
  return tokens;
}

async function main() {
  const folder = await modelFolder('distilbert/distilgpt2');
  const prompt = loadTokenizer(folder).encode(PROMPT).ids;
  const whole = await loadGpt2(folder);
  const expected = [...generate(whole, prompt, TOKENS)];
  whole.dispose();

  for (const placement of CASES) {
    assert.deepEqual(await tokensWhenPlaced(folder, prompt, placement), expected, placement.name);
    console.log(`distilgpt2 gives the same tokens ${placement.name} (simulated).`);
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
