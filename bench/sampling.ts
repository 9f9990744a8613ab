/** Choosing a token from a vocabulary's logits, against the same calls in PyTorch eager. */
import { manualSeed, randn, type Tensor } from 'module-device';
import { AS_FAST, speedRows, timeOn, type Benchmark } from './harness';
import { inTurns, runPython } from './python';
import { sized } from './settings';

/** Enough for V8 to optimise the calls, as it has after a few sentences of a chat. */
const CALLS = 200;
const TEMPERATURE = 0.7;
const TOP_K = 50;
const TOP_P = 0.9;

function drawTopP({ values, indices }: { values: Tensor; indices: Tensor }): Tensor {
  const p = values.div(TEMPERATURE).softmax();
  return indices.gather(0, p.maskedFill(p.cumsum(0).sub(p).gt(TOP_P), 0).multinomial(1));
}

/** bench/python/sampling.py has the same, by the same names. */
const METHODS = {
  temperature: (logits: Tensor) => logits.div(TEMPERATURE).softmax().multinomial(1),
  'top-k and top-p': (logits: Tensor) => drawTopP(logits.topk(TOP_K)),
  'top-p': (logits: Tensor) => drawTopP(logits.sort(0, { descending: true })),
};

function sample(device: 'cpu' | 'cuda', vocabulary: number): Benchmark {
  const needsGpu = device === 'cuda';
  const size = sized(vocabulary, 2 * TOP_K);
  const calls = sized(CALLS, 1);
  const run = () => {
    manualSeed(0);
    using logits = randn([size], { device });
    return Object.entries(METHODS).flatMap(([method, draw]) => {
      const plan = { device, size, method, calls, settings: [TEMPERATURE, TOP_K, TOP_P] };
      const { seconds, references } = inTurns(
        1,
        () => timeOn(device, () => draw(logits), calls),
        () => runPython('sampling.py', plan),
      );
      const title = `Sampling by ${method}, ${size} logits, ${needsGpu ? 'GPU' : 'CPU'}`;
      return speedRows(title, seconds, references, { PyTorch: AS_FAST });
    });
  };
  return { name: `sampling/${needsGpu ? 'gpu' : 'cpu'}-${vocabulary}`, needsGpu, run };
}

export const sampling: Benchmark[] = [sample('cpu', 49_152), sample('cuda', 128_256)];
