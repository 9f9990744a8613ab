/** SmolLM2 on the CPU against node-llama-cpp, with the same tensors in the same formats. */
import { readFileSync } from 'node:fs';
import { crossEntropy, noGrad, quantizeModel, tensor, tidy } from 'module-device';
import { modelFolder } from '../examples/hub';
import { KeyValueCache } from '../examples/models/attention';
import { continueText } from '../examples/models/generation';
import { loadLlama, type Llama } from '../examples/models/llama';
import { loadTokenizer } from '../examples/models/pretrained';
import { median, speedRow, type Benchmark, type Row, type SpeedTarget } from './harness';
import { ATTENTIONS, hasLlamaCpp, LlamaCpp, MISSING_LLAMA_CPP, type Text } from './llama-cpp';
import { smolLm2, tokenList } from './models';
import { roundsOf, settings, sized } from './settings';

const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const FORMATS = ['bfloat16', 'q8_0', 'q4_0'] as const;
type Format = (typeof FORMATS)[number];

const DECODING: SpeedTarget = { text: 'at least as fast; aim for 1.3 times', leastSpeedup: 1 };
const PROMPT: SpeedTarget = { text: '1.3 times as fast; aim for 2', leastSpeedup: 1.3 };

const TEXT_FILE = '/usr/share/common-licenses/GPL-3';
const WINDOWS = 4;
const WINDOW_TOKENS = 512;

const usesReference = () => settings.references && settings.mode !== 'tiny' && hasLlamaCpp();

function load(folder: string, format: Format): Promise<Llama> {
  return loadLlama(folder, format === 'bfloat16' ? { dtype: format } : { quantize: format });
}

/** With no reference to run, nothing is downloaded. */
function seeded(format: Format): Llama {
  if (format === 'bfloat16') return smolLm2({ dtype: format });
  return quantizeModel(smolLm2({ dtype: 'float32' }), { format });
}

/** Each of `count` tokens after the one that the prompt gives, or with a count of 0 that one. */
function secondsFor(model: Llama, { prompt, count }: Text): number {
  using cache = new KeyValueCache(prompt.length + count + 1);
  const tokens = continueText(model, cache, prompt, { count: count + 1 });
  if (count > 0) tokens.next();
  const start = performance.now();
  const steps = [...tokens].length;
  return (performance.now() - start) / 1000 / steps;
}

/** The sides take turns, after one each to warm up. The reference counts with its faster attention. */
async function compare(model: Llama, peer: LlamaCpp | undefined, text: Text) {
  const ours: number[] = [];
  const theirs = ATTENTIONS.map((): number[] => []);
  for (let turn = 0; turn <= roundsOf(5); turn++) {
    ours.push(secondsFor(model, text));
    for (const [at, attention] of ATTENTIONS.entries()) {
      if (peer) theirs[at].push(await peer.secondsFor(text, attention));
    }
  }
  const typical = (times: number[]) => median(times.slice(1));
  return { ours: typical(ours), theirs: peer && Math.min(...theirs.map(typical)) };
}

async function speed(format: Format): Promise<Row[]> {
  const folder = usesReference() ? await modelFolder(MODEL) : undefined;
  using model = folder ? await load(folder, format) : seeded(format);
  using peer = folder ? LlamaCpp.start(folder, format) : undefined;

  const rowFor = async (measure: string, text: Text, target: SpeedTarget): Promise<Row> => {
    const { ours, theirs } = await compare(model, peer, text);
    const row = speedRow(
      `SmolLM2, ${format}, ${measure}`,
      ours,
      ['node-llama-cpp', theirs],
      target,
    );
    return hasLlamaCpp() ? row : { ...row, ours: `${row.ours} (${MISSING_LLAMA_CPP})` };
  };
  return [
    await rowFor('each of 64 tokens', { prompt: tokenList(8), count: sized(64, 2) }, DECODING),
    await rowFor('a prompt of 512 tokens', { prompt: tokenList(sized(512, 9)), count: 0 }, PROMPT),
  ];
}

/** With seeded weights, against our own float16, since reading fewer bytes is what should pay. */
function speedOnGpu(format: Format): Row[] {
  const text = { prompt: tokenList(8), count: sized(64, 1) };
  const secondsIn = (weights: Format) => {
    using model = seeded(weights).to({ device: 'cuda', dtype: 'float16' });
    secondsFor(model, text);
    return secondsFor(model, text);
  };
  const measure = `SmolLM2, ${format}, each of 64 tokens, GPU`;
  return [speedRow(measure, secondsIn(format), ['In float16', secondsIn('bfloat16')])];
}

/** The mean of the negative log-likelihoods of all tokens but the first. */
function lossOf(model: Llama, window: number[]): number {
  const loss = () => {
    const logits = model.forward(tensor([window.slice(0, -1)], { dtype: 'int32' }));
    return crossEntropy(
      logits.squeeze(0).to('float32'),
      tensor(window.slice(1), { dtype: 'int64' }),
    );
  };
  return noGrad(() => tidy(() => loss().item()));
}

async function perplexity(format: Format): Promise<Row[]> {
  const measure = `SmolLM2, ${format}, perplexity on ${WINDOWS}×${WINDOW_TOKENS} tokens of the GPL 3`;
  if (!usesReference()) {
    return [
      { measure, ours: `not measured (${hasLlamaCpp() ? 'no references' : MISSING_LLAMA_CPP})` },
    ];
  }
  const folder = await modelFolder(MODEL);
  const { ids } = loadTokenizer(folder).encode(readFileSync(TEXT_FILE, 'utf8'));
  using model = await load(folder, format);
  using peer = LlamaCpp.start(folder, format);

  let [ourLoss, theirLoss] = [0, 0];
  for (let at = 0; at < WINDOWS; at++) {
    const window = ids.slice(at * WINDOW_TOKENS, (at + 1) * WINDOW_TOKENS);
    ourLoss += lossOf(model, window) / WINDOWS;
    if (peer) theirLoss += (await peer.lossOf(window)) / WINDOWS;
  }
  const [ours, theirs] = [Math.exp(ourLoss), Math.exp(theirLoss)];
  if (!peer) return [{ measure, ours: ours.toFixed(3) }];
  return [
    {
      measure,
      ours: `${ours.toFixed(3)} (llama.cpp: ${theirs.toFixed(3)})`,
      target: "within 2% of llama.cpp's",
      met: Math.abs(ours / theirs - 1) <= 0.02,
    },
  ];
}

export const llama: Benchmark[] = [
  ...FORMATS.map((format) => ({ name: `llama/cpu-${format}`, run: () => speed(format) })),
  { name: 'llama/gpu-q4_0', needsGpu: true, run: () => speedOnGpu('q4_0') },
  ...FORMATS.map((format) => ({ name: `perplexity/${format}`, run: () => perplexity(format) })),
];
