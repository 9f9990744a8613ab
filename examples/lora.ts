/**
 * Fine-tunes distilgpt2 with LoRA, in less memory than its 312 MiB of weights. The frozen base is
 * offloaded: to the CPU beside a GPU, and otherwise left in its file. Each step is saved, and a run
 * that was stopped goes on from there.
 *
 *   node out/examples/lora.js [--device cuda] [--model name or folder] [--memory 200MiB]
 *     [--steps 20] [--dropout 0.1] [--run lora.safetensors] [--from adapters.safetensors] [text ...]
 */
import { existsSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { Presets, SingleBar } from 'cli-progress';
import {
  AdamW,
  bestDevice,
  clipGradNorm,
  crossEntropy,
  Dropout,
  formatPlacement,
  getRngState,
  Linear,
  loadModel,
  loadSafetensors,
  manualSeed,
  Module,
  ModuleList,
  saveSafetensors,
  setRngState,
  tensor,
  tidy,
  zeros,
  type Tensor,
} from 'module-device';
import { modelFolder } from './hub';
import { loadGpt2, type Gpt2 } from './models/gpt2';
import { loadTokenizer } from './models/pretrained';

const RANK = 8;
const ALPHA = 16;
const LEARNING_RATE = 0.002;
const MAX_GRADIENT_NORM = 0.3;

const TEXTS = [
  'A model that is too large for its GPU can still be trained.',
  'Its frozen weights are fetched for each layer, forward and backward.',
];

/** A trained update of low rank to a frozen layer's output. It is zero at first. */
class Adapter extends Module {
  readonly dropout: Dropout;
  readonly down: Linear;
  readonly up: Linear;

  constructor(inputs: number, outputs: number, dropout: number) {
    super();
    this.dropout = new Dropout(dropout);
    this.down = new Linear(inputs, RANK, { bias: false });
    this.up = new Linear(RANK, outputs, { bias: false });
    tidy(() => this.up.weight.copyFrom(zeros([])));
  }

  forward(x: Tensor): Tensor {
    return this.up.forward(this.down.forward(this.dropout.forward(x))).mul(ALPHA / RANK);
  }
}

/** Hooks leave the base as it is, so the adapters are a small model of their own to train and save. */
function addAdapters(base: Gpt2, dropout: number): ModuleList<Adapter> {
  const width = base.config.n_embd;
  const adapters = [...base.h].map(({ attn }) => {
    const adapter = new Adapter(width, 3 * width, dropout);
    attn.c_attn.registerForwardHook((_layer, [x], y) => y.add(adapter.forward(x)));
    return adapter;
  });
  return new ModuleList(adapters).to(base.device);
}

/** One file holds all of a run, so that a save which is cut short leaves the step before it whole. */
async function saveRun(file: string, step: number, adapters: Module, optimizer: AdamW) {
  using steps = tensor([step], { dtype: 'int32' });
  using rng = getRngState();
  const state = new Map(Object.entries({ steps, rng }));
  for (const [key, value] of adapters.stateDict()) state.set(`adapters.${key}`, value);
  for (const [key, value] of optimizer.stateDict()) state.set(`optimizer.${key}`, value);
  await saveSafetensors(state, file);
}

/** Returns the number of steps that the run has taken. */
async function resumeRun(file: string, adapters: Module, optimizer: AdamW): Promise<number> {
  const state = await loadSafetensors(file);
  const part = (prefix: string) => {
    const entries = [...state].filter(([key]) => key.startsWith(prefix));
    return new Map(entries.map(([key, value]) => [key.slice(prefix.length), value]));
  };
  adapters.loadStateDict(part('adapters.'));
  optimizer.loadStateDict(part('optimizer.'));
  setRngState(state.get('rng') as Tensor);
  return (state.get('steps') as Tensor).item();
}

/** The loss of predicting each token of a text from those before it. */
function lossOf(base: Gpt2, ids: number[]): Tensor {
  const options = { dtype: 'int32', device: base.device } as const;
  const logits = base.forward(tensor([ids.slice(0, -1)], options));
  return crossEntropy(logits.squeeze(0), tensor(ids.slice(1), options));
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: 'string' },
      model: { type: 'string', default: 'distilbert/distilgpt2' },
      memory: { type: 'string', default: '200MiB' },
      steps: { type: 'string', default: '20' },
      dropout: { type: 'string', default: '0.1' },
      run: { type: 'string', default: 'lora.safetensors' },
      from: { type: 'string' },
    },
  });
  if (!/^[1-9]\d*$/.test(values.steps)) {
    throw new Error(`--steps cannot be '${values.steps}'. Give a whole number from 1 up.`);
  }
  const steps = Number(values.steps);

  const folder = await modelFolder(values.model);
  const tokenizer = loadTokenizer(folder);
  const texts = (positionals.length > 0 ? positionals : TEXTS).map((t) => tokenizer.encode(t).ids);
  if (texts.some((ids) => ids.length < 2)) throw new Error('Give each text two tokens or more.');

  const maxMemory = { [values.device ?? String(bestDevice())]: values.memory };
  const placing = { deviceMap: 'auto', maxMemory, trainable: true } as const;
  using base = await loadGpt2(folder, { ...placing, frozen: true });
  base.checkpointsActivations = true;
  console.log(`${formatPlacement(base)}\n`);

  manualSeed(0);
  using adapters = addAdapters(base, Number(values.dropout));
  using optimizer = new AdamW(adapters.parameters(), { lr: LEARNING_RATE });
  if (values.from) await loadModel(adapters, values.from);
  const first = existsSync(values.run) ? await resumeRun(values.run, adapters, optimizer) : 0;

  const format = 'Training {bar} {value} of {total} steps, loss {loss}';
  const bar = new SingleBar({ format }, Presets.shades_classic);
  const log: string[] = [];
  bar.start(steps, first, { loss: '?' });
  try {
    for (let step = first; step < steps; step++) {
      const loss = tidy(() => {
        optimizer.zeroGrad();
        const result = lossOf(base, texts[step % texts.length]);
        result.backward();
        clipGradNorm(adapters.parameters(), MAX_GRADIENT_NORM);
        optimizer.step();
        return result.item().toFixed(6);
      });
      await saveRun(values.run, step + 1, adapters, optimizer);
      bar.increment({ loss });
      log.push(`step ${step + 1}: loss ${loss}`);
    }
  } finally {
    bar.stop();
  }
  console.log([...log, `The run is in ${values.run}.`].join('\n'));
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
