/**
 * Runs distilgpt2, which has 312 MiB of weights, on two GPUs that cannot hold it between them. What
 * does not fit rests on the CPU and is streamed in for each use. With `--device`, it runs on that
 * GPU alone.
 *
 *   node out/examples/large-model.js [--device webgpu] [--model name or folder] [--tokens 5] [prompt]
 */
import { parseArgs } from 'node:util';
import { Presets, SingleBar } from 'cli-progress';
import { formatPlacement, memoryStats, type TransferProgress } from 'module-device';
import { useGpus } from './gpus';
import { modelFolder } from './hub';
import { generate, loadGpt2 } from './models/gpt2';
import { loadTokenizer } from './models/pretrained';

const MIB = 2 ** 20;

/** Real GPUs are held to the same budgets, so that the placement is the same on any machine. */
const BUDGETS = ['210MiB', '60MiB'];
const SIMULATED_MEMORY = ['224MiB', '72MiB'];

async function loadWithProgressBar(folder: string, gpus: readonly string[]) {
  const budgets = Object.fromEntries(gpus.map((gpu, at) => [gpu, BUDGETS[at]]));
  const maxMemory = { cpu: '1GiB', ...budgets };
  const bar = new SingleBar(
    { format: 'Loading {bar} {value} of {total} MiB' },
    Presets.shades_classic,
  );
  const onProgress = ({ bytes, totalBytes }: TransferProgress) => {
    bar.setTotal(Math.round(totalBytes / MIB));
    bar.update(Math.round(bytes / MIB));
  };
  bar.start(1, 0);
  try {
    return await loadGpt2(folder, { deviceMap: 'auto', maxMemory, onProgress });
  } finally {
    bar.stop();
  }
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: 'string' },
      model: { type: 'string', default: 'distilbert/distilgpt2' },
      tokens: { type: 'string', default: '5' },
    },
  });
  if (!/^[1-9]\d*$/.test(values.tokens)) {
    throw new Error(`--tokens cannot be '${values.tokens}'. Give a whole number from 1 up.`);
  }
  const prompt = positionals.join(' ') || 'The best way to';

  const folder = await modelFolder(values.model);
  const gpus = values.device === undefined ? ['cuda:0', 'cuda:1'] : [values.device];
  using _gpus = values.device === undefined ? useGpus(2, SIMULATED_MEMORY) : undefined;
  using model = await loadWithProgressBar(folder, gpus);
  console.log(`${formatPlacement(model)}\n`);

  const tokenizer = loadTokenizer(folder);
  const promptIds = tokenizer.encode(prompt).ids;
  const tokens = [...generate(model, promptIds, Number(values.tokens))];
  console.log(tokenizer.decode([...promptIds, ...tokens], { clean_up_tokenization_spaces: false }));

  const peaks = gpus.map(
    (gpu) => `${Math.round(memoryStats(gpu).peakAllocated / MIB)} MiB on ${gpu}`,
  );
  console.log(`\nAt most ${peaks.join(' and ')} were in use.`);
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
