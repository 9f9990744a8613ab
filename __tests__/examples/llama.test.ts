/** Llama and the chat program, on a tiny random checkpoint made by scripts/fixtures/models.py. */
import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { describePlacement, manualSeed, noGrad, tensor, tidy, toEmpty } from 'module-device';
import { quantizeModel, withEmptyWeights, type Device } from 'module-device';
import { expectNoLeaks } from 'module-device/testing';
import { KeyValueCache } from '../../examples/models/attention';
import { Conversation } from '../../examples/models/conversation';
import { greedy, randomSampler } from '../../examples/models/generation';
import { generate, Llama, loadLlama, type LlamaOptions } from '../../examples/models/llama';
import { loadTokenizer } from '../../examples/models/pretrained';
import { SMOLLM2 } from '../../bench/models';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu, useSimulation } from '../support/devices';
import { launchesOf } from '../support/driver';
import { readFixture } from '../support/fixtures';
import { ROOT } from '../support/programs';

const LLAMA = path.join(__dirname, '..', 'fixtures', 'models', 'llama');

const { llama } = readFixture('models/expected.json') as {
  llama: { ids: number[]; logits: number[][]; tokens: number[] };
};

const TOLERANCE = { atol: 5e-5 };

const batchOf = (ids: number[], device: Device) => tensor([ids], { dtype: 'int32', device });

async function expectTokens(options: LlamaOptions): Promise<void> {
  using model = await loadLlama(LLAMA, options);
  expect([...generate(model, llama.ids, 4)]).toEqual(llama.tokens.slice(0, 4));
}

describeEachDevice('Llama', (device) => {
  test("gives transformers' logits at every position", async () => {
    using model = await loadLlama(LLAMA, { device });
    expect(model.lm_head.weight).toBe(model.embed_tokens.weight);
    expectClose(model.forward(batchOf(llama.ids, device)), llama.logits, TOLERANCE);
  });

  test('gives the same logits when the prompt reaches the cache in pieces', async () => {
    using model = await loadLlama(LLAMA, { device });
    using cache = new KeyValueCache(llama.ids.length);
    for (const end of [2, 3, 5]) {
      const piece = batchOf(llama.ids.slice(cache.length, end), device);
      const logits = noGrad(() => model.forward(piece, cache));
      expectClose(logits, llama.logits[end - 1], TOLERANCE);
    }
  });

  test("generates transformers' greedy tokens up to the end of text, and leaks nothing", async () => {
    using model = await loadLlama(LLAMA, { device });
    await expectNoLeaks(() => {
      expect([...generate(model, llama.ids, 24)]).toEqual(llama.tokens);
    });
  });
});

describeEachGpu('Llama offloaded from a GPU', (gpu) => {
  test('generates as it does whole', () =>
    expectTokens({ deviceMap: { '': gpu, 'layers.0': 'cpu', 'layers.1': 'disk' } }));
});

test('Llama generates as it does whole, in less memory than its weights', async () => {
  const options = { deviceMap: 'auto', maxMemory: { cpu: '40KiB' } } as const;
  using model = await loadLlama(LLAMA, options);
  expect(JSON.stringify(describePlacement(model))).toContain('"disk"');
  await expectTokens(options);
});

describe('on a dry-run H100', () => {
  const simulation = useSimulation({ card: 'H100', execute: false });

  const FORMATS = ['bfloat16', 'q8_0', 'q4_0'] as const;

  test.each(FORMATS)("a token of SmolLM2's shape in %s takes at most 550 launches", (format) => {
    const empty = withEmptyWeights(() => new Llama(SMOLLM2));
    if (format === 'bfloat16') empty.to(format);
    else quantizeModel(empty, { format });
    using model = toEmpty(empty, 'cuda');
    // Attention takes a second launch when it has enough keys to split.
    for (const promptLength of [500, 8000]) {
      const tokens = generate(model, Array<number>(promptLength).fill(1), 2);
      tokens.next();
      const { length } = launchesOf(simulation(), () => tokens.next());
      expect(length).toBeGreaterThan(SMOLLM2.num_hidden_layers);
      expect(length).toBeLessThanOrEqual(550);
      tokens.return(undefined);
    }
  });
});

test.each([
  [{ temperature: 1, topK: 9, topP: 1 }, [0.1, 0.4, 0.2, 0.3]],
  [{ temperature: 1, topK: 3, topP: 1 }, [0, 4 / 9, 2 / 9, 3 / 9]],
  [{ temperature: 1, topK: 9, topP: 0.5 }, [0, 4 / 7, 0, 3 / 7]],
  [{ temperature: 0.5, topK: 2, topP: 1 }, [0, 16 / 25, 0, 9 / 25]],
  [{ temperature: 1, topK: 9, topP: 0 }, [0, 1, 0, 0]],
])('sampling with %j draws each token as often as it should', (settings, shares) => {
  const draws = 2000;
  const logits = tensor([[[1, 4, 2, 3]]]).log();
  const sampler = randomSampler(settings);
  const counts = [0, 0, 0, 0];
  manualSeed(1);
  for (let draw = 0; draw < draws; draw++) counts[tidy(() => sampler(logits).item())] += 1 / draws;
  // A share's standard deviation is at most 0.011.
  expectClose(counts, shares, { atol: 0.04 });
  expect(counts.map((count) => count > 0)).toEqual(shares.map((share) => share > 0));
});

describe('a conversation', () => {
  const tokenizer = loadTokenizer(LLAMA);
  const options = { system: 'the day', context: 64, answerLength: 4, sampler: greedy };

  /** Asks each question, and gives the prompts, the answers, and how many tokens the model read. */
  async function converse(context: number, questions: string[]) {
    using model = await loadLlama(LLAMA);
    using conversation = new Conversation(model, tokenizer, { ...options, context });
    const encode = jest.spyOn(tokenizer, 'encode');
    const forward = jest.spyOn(model, 'forward');
    return questions.map((question) => {
      forward.mockClear();
      const answer = [...conversation.ask(question)].join('');
      const read = forward.mock.calls[0][0].lastView.numel;
      const [text] = encode.mock.lastCall as [string];
      const { ids } = tokenizer.encode(text);
      const tokens = [...generate(model, ids, options.answerLength)];
      const afresh = tokenizer.decode(tokens, { clean_up_tokenization_spaces: false });
      return { text, answer, afresh, read, length: ids.length };
    });
  }

  test('shows the model what was said, but has it read only what is new', async () => {
    const [first, second] = await converse(64, ['the cat sat on a', 'a dog ran in the']);
    expect(second.text).toContain(`${first.text}${first.answer}<|im_end|>\n`);
    expect([first.answer, second.answer]).toEqual([first.afresh, second.afresh]);
    expect(first.read).toBe(first.length);
    expect(second.read).toBeLessThanOrEqual(second.length - first.length);
  });

  test('forgets the oldest exchange when the context is full', async () => {
    const [, second] = await converse(18, ['the cat sat on a', 'a dog ran in the']);
    expect(second.text).toMatch(/^<\|im_start\|>system\nthe day.*\n.*user\na dog ran/);
    expect(second.answer).toBe(second.afresh);
  });

  test('refuses a question that leaves no room for an answer', async () => {
    await expect(converse(8, ['a dog ran'])).rejects.toThrow(/8 tokens and an answer of 4 exceed/);
  });
});

describe('the chat program', () => {
  function chat(args: string[], input = '') {
    const program = ['out/examples/chat.js', '--model', LLAMA, '--tokens', '3', ...args];
    const command = ['-r', 'module-device/simulate', ...program];
    return spawnSync(process.execPath, command, { cwd: ROOT, input, encoding: 'utf8' });
  }

  test('answers each line, the same way whole and offloaded', () => {
    const common = ['--quantize', 'q8_0', '--device', 'cuda:1', '--seed', '1'];
    const [whole, offloaded] = [common, [...common, '--max-memory', '20KiB']].map((args) =>
      chat(args, 'the cat\n\na dog\n'),
    );
    expect(whole.stdout).toMatch(/^([a-z? ]+\n){2}$/);
    expect(offloaded).toMatchObject({ status: 0, stdout: whole.stdout });
    expect(offloaded.stderr).toContain('on cuda:1');
  });

  test('streams packed weights from disk', () => {
    const args = ['--quantize', 'q8_0', '--device', 'cpu', '--max-memory', '12KiB', 'the cat'];
    expect(chat(args)).toMatchObject({ status: 0, stdout: expect.stringMatching(/\S/) as string });
  });

  test.each([
    ['--top-p', '2', /--top-p cannot be '2'. Give a number from 0 to 1/],
    ['--quantize', 'q5', /'q5'.*q8_0/],
  ])('refuses %s %s', (name, value, message) => {
    const { status, stderr } = chat([name, value, 'a']);
    expect([status, stderr]).toEqual([1, expect.stringMatching(message)]);
  });
});
