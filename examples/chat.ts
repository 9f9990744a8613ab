/**
 * Chats with SmolLM2. It answers the question that it is given, or else each line of its input.
 *
 *   node out/examples/chat.js [--device cuda] [--quantize q8_0] [--max-memory 100MiB] [question]
 *
 * docs/models.md lists the other options.
 */
import { tmpdir } from 'node:os';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { bestDevice, device, manualSeed } from 'module-device';
import type { DType, QuantizationFormat } from 'module-device';
import { modelFolder } from './hub';
import { Conversation } from './models/conversation';
import { greedy, randomSampler } from './models/generation';
import { loadLlama, type LlamaOptions } from './models/llama';
import { loadTokenizer } from './models/pretrained';

const SYSTEM = 'You are a helpful AI assistant named SmolLM, trained by Hugging Face';

function readArguments() {
  return parseArgs({
    allowPositionals: true,
    options: {
      model: { type: 'string', default: 'HuggingFaceTB/SmolLM2-135M-Instruct' },
      device: { type: 'string' },
      dtype: { type: 'string' },
      quantize: { type: 'string' },
      'max-memory': { type: 'string' },
      system: { type: 'string', default: SYSTEM },
      context: { type: 'string', default: '2048' },
      tokens: { type: 'string', default: '256' },
      temperature: { type: 'string', default: '0.3' },
      'top-k': { type: 'string', default: '40' },
      'top-p': { type: 'string', default: '0.9' },
      seed: { type: 'string' },
    },
  });
}

type Values = ReturnType<typeof readArguments>['values'];

const NUMBERS = {
  whole: [/^\d+$/, 'a whole number'],
  count: [/^[1-9]\d*$/, 'a whole number from 1 up'],
  amount: [/^\d*\.?\d+$/, 'a number from 0 up'],
  share: [/^(0|0?\.\d+|1(\.0+)?)$/, 'a number from 0 to 1'],
} as const;

function numberOf(values: Values, name: keyof Values, kind: keyof typeof NUMBERS): number {
  const [pattern, wanted] = NUMBERS[kind];
  if (pattern.test(values[name] ?? '')) return Number(values[name]);
  throw new Error(`--${name} cannot be '${values[name]}'. Give ${wanted}.`);
}

/** The library checks the dtype, the format and the size, and names what it takes. */
function loadOptionsOf(values: Values): LlamaOptions {
  const target = values.device === undefined ? bestDevice() : device(values.device);
  const quantize = values.quantize as QuantizationFormat | undefined;
  // Beside packed weights, little is left for a half type to save.
  const dtype = (values.dtype as DType | undefined) ?? (quantize ? 'float32' : 'bfloat16');
  const budget = values['max-memory'];
  if (budget === undefined) return { dtype, quantize, device: target };
  // Packed weights that are bound for disk cannot be streamed from a checkpoint of floats.
  const offloadDir = quantize && tmpdir();
  return {
    dtype,
    quantize,
    deviceMap: 'auto',
    maxMemory: { [String(target)]: budget },
    offloadDir,
  };
}

function answer(conversation: Conversation, question: string): void {
  for (const piece of conversation.ask(question)) process.stdout.write(piece);
  process.stdout.write('\n');
}

async function answerEachLine(conversation: Conversation): Promise<void> {
  // Left to the terminal, Ctrl+C also ends an answer, during which no event is handled.
  const lines = createInterface({ input: process.stdin, terminal: false });
  const invite = () => process.stdin.isTTY && process.stderr.write('> ');
  invite();
  for await (const line of lines) {
    if (line.trim() !== '') answer(conversation, line);
    invite();
  }
}

async function main(): Promise<void> {
  const { values, positionals } = readArguments();
  const sampling = {
    temperature: numberOf(values, 'temperature', 'amount'),
    topK: numberOf(values, 'top-k', 'count'),
    topP: numberOf(values, 'top-p', 'share'),
  };
  const options = {
    system: values.system,
    context: numberOf(values, 'context', 'count'),
    answerLength: numberOf(values, 'tokens', 'count'),
    sampler: sampling.temperature === 0 ? greedy : randomSampler(sampling),
  };
  manualSeed(values.seed === undefined ? Date.now() : numberOf(values, 'seed', 'whole'));
  const loadOptions = loadOptionsOf(values);

  const folder = await modelFolder(values.model);
  using model = await loadLlama(folder, loadOptions);
  using conversation = new Conversation(model, loadTokenizer(folder), options);
  console.error(`(${values.model} on ${model.device}.)`);
  if (positionals.length > 0) answer(conversation, positionals.join(' '));
  else await answerEachLine(conversation);
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
