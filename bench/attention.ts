/** Attention's time and memory, and what a token of SmolLM2 costs beside its arithmetic. */
import { noGrad, randn, scaledDotProductAttention, toEmpty, withEmptyWeights } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { generate, Llama } from '../examples/models/llama';
import { AS_FAST, speedRows, timeOn, timePerCall, type Benchmark, type Row } from './harness';
import { SMOLLM2, tokenList } from './models';
import { inTurns, runPython } from './python';
import { sized } from './settings';

const MIB = 2 ** 20;
const MOST_LAUNCHES = 550;
const { num_attention_heads: HEADS, num_key_value_heads: KEY_HEADS } = SMOLLM2;

/** The shapes of a query, and of a key or a value, with SmolLM2's heads. */
function shapesOf(queries: number, keys: number) {
  return { query: [1, HEADS, sized(queries, 1), 64], key: [1, KEY_HEADS, sized(keys, 8), 64] };
}

function speed(device: 'cpu' | 'cuda', queries: number, keys: number, calls: number): Benchmark {
  const needsGpu = device === 'cuda';
  const run = () => {
    const shapes = shapesOf(queries, keys);
    const [query, key, value] = [shapes.query, shapes.key, shapes.key].map((shape) =>
      randn(shape, { device }),
    );
    const attend = () => scaledDotProductAttention(query, key, value, { causal: true });
    const plan = { device, ...shapes, calls: sized(calls, 1) };
    const { seconds, references } = inTurns(
      1,
      () => timeOn(device, attend, calls),
      () => runPython('attention.py', plan),
    );
    const title = `Causal attention, ${queries}×${keys}, ${needsGpu ? 'GPU' : 'CPU'}, float32`;
    return speedRows(title, seconds, references, { PyTorch: AS_FAST });
  };
  return { name: `attention/${needsGpu ? 'gpu' : 'cpu'}-${queries}x${keys}`, needsGpu, run };
}

/** The peak can only overstate what was added, since it may have been reached before. */
function memory(): Row[] {
  const shapes = shapesOf(8192, 8192);
  const [query, key, value] = [shapes.query, shapes.key, shapes.key].map((shape) => randn(shape));
  const before = process.memoryUsage.rss();
  using result = noGrad(() => scaledDotProductAttention(query, key, value, { causal: true }));
  const added = (process.resourceUsage().maxRSS * 1024 - before - result.nbytes) / MIB;
  return [
    {
      measure: 'Memory that attention over 8,192 tokens adds beyond its operands and result',
      ours: `${Math.max(added, 0).toFixed(1)} MiB`,
      target: 'under 64 MiB',
      met: added < 64,
    },
  ];
}

/** The simulator checks each launch and runs none, so what is timed is our work and those checks. */
function hostCost(): Row[] {
  using simulation = simulateCuda({ card: 'H100', execute: false });
  const empty = withEmptyWeights(() => new Llama(SMOLLM2));
  using model = toEmpty(empty.to('bfloat16'), 'cuda');
  const count = sized(64, 2);
  const decode = () => [...generate(model, tokenList(1), count)];
  const seconds = timePerCall(decode, 1) / count;
  const before = simulation.stats().launches;
  decode();
  const launches = (simulation.stats().launches - before) / count;
  return [
    {
      measure: 'Launches for a token of SmolLM2, dry-run H100',
      ours: String(launches),
      target: `at most ${MOST_LAUNCHES}`,
      met: launches <= MOST_LAUNCHES,
    },
    ...speedRows('Host time for that token', seconds),
  ];
}

export const attention: Benchmark[] = [
  speed('cpu', 512, 512, 20),
  speed('cpu', 1, 2048, 500),
  { name: 'attention/memory', run: memory },
  { name: 'attention/launches', run: hostCost },
  speed('cuda', 4096, 4096, 5),
  speed('cuda', 1, 8192, 200),
];
