/** Real models, and the cost of one small operation, against PyTorch eager in float32. */
import {
  cuda,
  noGrad,
  randn,
  setNumThreads,
  tensor,
  type DeviceLike,
  type Tensor,
} from 'module-device';
import { modelFolder } from '../examples/hub';
import { loadBert, type Bert } from '../examples/models/bert';
import { generate, loadGpt2 } from '../examples/models/gpt2';
import {
  comparisonRow,
  printTable,
  runPython,
  speedRow,
  THREADS,
  timeOn,
  timePerCall,
  type Row,
} from './harness';

/** The work, which the Python side is given too. */
const PLAN = {
  /** The batch, the length, and the calls in a round. */
  forwards: [
    [1, 16, 100],
    [8, 128, 3],
  ],
  prompt: [464, 1266, 835, 284, 2193, 257, 3303, 318],
  tokens: 32,
};

interface Folders {
  bert: string;
  gpt2: string;
}

/** In seconds. */
interface Times {
  forwards: number[];
  token: number;
}

interface Reference {
  cpu: Times;
  gpu: Times | null;
  add: number;
  onnx: number[];
}

const FORWARDS = PLAN.forwards.map(
  ([batch, length]) => `MiniLM forward, ${batch}×${length} tokens`,
);
const TOKEN = `distilgpt2, each of ${PLAN.tokens} tokens`;
const MIB = 2 ** 20;

function tokenIds(batch: number, length: number, device: DeviceLike): Tensor {
  const ids = Int32Array.from({ length: batch * length }, (_, at) => ((at * 37) % 20_000) + 1000);
  return tensor(ids, { shape: [batch, length], device });
}

async function measure(folders: Folders, device: string): Promise<Times> {
  using bert = await loadBert(folders.bert, { device });
  const forwards = PLAN.forwards.map(([batch, length, calls]) => {
    using ids = tokenIds(batch, length, device);
    return timeOn(device, () => bert.forward(ids), calls);
  });

  using gpt2 = await loadGpt2(folders.gpt2, { device });
  // Both sides make every token, whatever the text.
  delete gpt2.config.eos_token_id;
  const text = timePerCall(() => [...generate(gpt2, PLAN.prompt, PLAN.tokens)], 1);
  return { forwards, token: text / PLAN.tokens };
}

function timeSmallAdd(): number {
  using a = randn([8]);
  using b = randn([8]);
  return timeOn('cpu', () => a.add(b), 100_000);
}

/** The model's own `forward` tidies up, so this calls its layers, which leave every tensor behind. */
function memoryRow(model: Bert): Row {
  using ids = tokenIds(1, 16, 'cpu');
  const residentAfter = (forwards: number) => {
    for (let call = 0; call < forwards; call++) {
      let x = model.embeddings.forward(ids);
      for (const layer of model.layers) x = layer.forward(x);
    }
    return process.memoryUsage.rss() / MIB;
  };
  const early = noGrad(() => residentAfter(10));
  const growth = noGrad(() => residentAfter(990)) - early;
  return {
    measure: 'Resident memory, 10 to 1,000 forwards that never dispose',
    ours: `${early.toFixed(0)} MiB, then ${growth.toFixed(0)} MiB more`,
    target: 'at most 256 MiB more',
    met: growth <= 256,
  };
}

function cpuRows(ours: Times, add: number, reference?: Reference): Row[] {
  const torch = (seconds?: number) => ({ name: 'PyTorch', seconds });
  const asFast = { text: 'at least as fast', leastSpeedup: 1 };
  const onnx = reference?.onnx ?? [];
  return [
    ...FORWARDS.map((measure, at) =>
      speedRow(measure, ours.forwards[at], torch(reference?.cpu.forwards[at]), asFast),
    ),
    ...onnx.map((time, at) => comparisonRow(FORWARDS[at], ours.forwards[at], 'ONNX Runtime', time)),
    speedRow(
      `${TOKEN} (${(1 / ours.token).toFixed(0)} a second)`,
      ours.token,
      torch(reference?.cpu.token),
      asFast,
    ),
    speedRow('Adding two 8-element tensors, in `tidy`', add, torch(reference?.add), {
      text: 'at most 1.5 times as long',
      leastSpeedup: 1 / 1.5,
    }),
  ];
}

function gpuRows(gpu: Times, name: string, other: Times): Row[] {
  return [
    ...FORWARDS.map((measure, at) =>
      comparisonRow(measure, gpu.forwards[at], name, other.forwards[at]),
    ),
    comparisonRow(TOKEN, gpu.token, name, other.token),
  ];
}

async function measureMemory(folder: string): Promise<Row> {
  using model = await loadBert(folder);
  return memoryRow(model);
}

async function main(): Promise<void> {
  const folders = {
    bert: await modelFolder('sentence-transformers/all-MiniLM-L6-v2'),
    gpt2: await modelFolder('distilbert/distilgpt2'),
  };
  setNumThreads(THREADS);
  // First, while no memory that other work has freed can hide the growth.
  const memory = await measureMemory(folders.bert);
  const cpu = await measure(folders, 'cpu');
  const add = timeSmallAdd();
  const plan = JSON.stringify({ ...PLAN, ...folders });
  const reference = runPython('inference.py', [plan]) as Reference | undefined;
  printTable('Inference on the CPU', [...cpuRows(cpu, add, reference), memory]);

  if (!cuda.isAvailable()) return;
  const gpu = await measure(folders, 'cuda');
  printTable(`Inference on ${cuda.getDeviceProperties().name}`, [
    ...gpuRows(gpu, 'Our CPU back end', cpu),
    ...(reference?.gpu ? gpuRows(gpu, 'PyTorch on this GPU', reference.gpu) : []),
  ]);
}

void main();
