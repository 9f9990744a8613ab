/** Whole models, and one small operation, against PyTorch eager and ONNX Runtime. */
import { noGrad, randn, type DType } from 'module-device';
import { KeyValueCache } from '../examples/models/attention';
import { continueText } from '../examples/models/generation';
import { AS_FAST, speedRows, timeOn, timePerCall, type Benchmark, type Row } from './harness';
import {
  DISTILGPT2,
  distilGpt2,
  MINILM,
  miniLm,
  SMOLLM2,
  smolLm2,
  tokenIds,
  tokenList,
} from './models';
import { inTurns, runPython, type Times } from './python';
import { sized } from './settings';

const MODELS = {
  MiniLM: { build: miniLm, config: MINILM },
  distilgpt2: { build: distilGpt2, config: DISTILGPT2 },
  SmolLM2: { build: smolLm2, config: SMOLLM2 },
};
const MIB = 2 ** 20;
const BEYOND_ONNX = { text: '1.25 times as fast', leastSpeedup: 1.25 };

interface Target {
  device: 'cpu' | 'cuda';
  dtype: DType;
}

const CPU: Target = { device: 'cpu', dtype: 'float32' };
const GPUS: Target[] = [
  { device: 'cuda', dtype: 'float32' },
  { device: 'cuda', dtype: 'float16' },
];

function on({ device, dtype }: Target, name: string, run: (where: string) => Row[]): Benchmark {
  const needsGpu = device === 'cuda';
  return {
    name: `inference/${needsGpu ? `gpu-${dtype}` : 'cpu'}-${name.toLowerCase()}`,
    needsGpu,
    run: () => run(`${needsGpu ? 'GPU' : 'CPU'}, ${dtype}`),
  };
}

function forward(
  target: Target,
  name: keyof typeof MODELS,
  batch: number,
  length: number,
): Benchmark {
  const { build, config } = MODELS[name];
  const calls = sized(batch === 1 ? 100 : 3, 1);

  return on(target, `${name}-${batch}x${length}`, (where) => {
    using model = build(target);
    using ids = tokenIds(batch, length, target.device);
    const plan = { task: 'forward', ...target, model: name, config, ids: ids.toArray(), calls };
    const hasExport = name === 'MiniLM' && target === CPU;
    const scripts = hasExport ? ['onnx_inference.py', 'inference.py'] : ['inference.py'];
    const { seconds, references } = inTurns(
      hasExport && batch > 1 ? 5 : 1,
      () => timeOn(target.device, () => model.forward(ids), calls),
      () => Object.assign({}, ...scripts.map((script) => runPython(script, plan))),
    );
    const title = `${name} forward, ${batch}×${length}, ${where}`;
    const targets = { PyTorch: AS_FAST, 'ONNX Runtime': batch > 1 ? BEYOND_ONNX : undefined };
    return speedRows(title, seconds, references, targets);
  });
}

function decoding(target: Target, name: 'distilgpt2' | 'SmolLM2'): Benchmark {
  const { build, config } = MODELS[name];
  const prompt = tokenList(8);
  const tokens = sized(32, 2);

  return on(target, `${name}-token`, (where) => {
    using model = build(target);
    const generate = () => {
      using cache = new KeyValueCache(prompt.length + tokens);
      return [...continueText(model, cache, prompt, { count: tokens })];
    };
    const seconds = timePerCall(generate, 1) / tokens;
    const plan = { task: 'token', ...target, model: name, config, prompt, tokens };
    const references = runPython('inference.py', plan) as Times | undefined;
    const title = `${name}, each of ${tokens} tokens, ${where}`;
    return speedRows(title, seconds, references, { PyTorch: AS_FAST });
  });
}

function smallAdd(): Row[] {
  using a = randn([8]);
  using b = randn([8]);
  const calls = sized(100_000, 1);
  const seconds = timeOn('cpu', () => a.add(b), calls);
  const references = runPython('inference.py', { task: 'add', calls }) as Times | undefined;
  return speedRows('Adding two 8-element tensors, in `tidy`', seconds, references, {
    PyTorch: { text: 'at most 1.5 times as long', leastSpeedup: 1 / 1.5 },
  });
}

/** The model's own `forward` tidies up, so this calls its layers, which leave every tensor behind. */
function undisposedMemory(): Row[] {
  using model = miniLm(CPU);
  using ids = tokenIds(1, 16, 'cpu');
  const residentAfter = (forwards: number) => {
    for (let call = 0; call < forwards; call++) {
      let x = model.embeddings.forward(ids);
      for (const layer of model.layers) x = layer.forward(x);
    }
    return process.memoryUsage.rss() / MIB;
  };
  const early = noGrad(() => residentAfter(10));
  const growth = noGrad(() => residentAfter(sized(990, 1))) - early;
  return [
    {
      measure: 'Resident memory, 10 to 1,000 forwards that never dispose',
      ours: `${early.toFixed(0)} MiB, then ${growth.toFixed(0)} MiB more`,
      target: 'at most 256 MiB more',
      met: growth <= 256,
    },
  ];
}

export const inference: Benchmark[] = [
  forward(CPU, 'MiniLM', 1, 16),
  forward(CPU, 'MiniLM', 8, 128),
  decoding(CPU, 'distilgpt2'),
  on(CPU, 'add', smallAdd),
  on(CPU, 'memory', undisposedMemory),
  ...GPUS.flatMap((gpu) => [
    forward(gpu, 'MiniLM', 1, 16),
    forward(gpu, 'MiniLM', 64, 256),
    forward(gpu, 'distilgpt2', 8, 512),
    decoding(gpu, 'distilgpt2'),
    forward(gpu, 'SmolLM2', 1, 512),
    decoding(gpu, 'SmolLM2'),
  ]),
];
