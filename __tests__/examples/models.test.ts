/** BERT and GPT-2 against tiny random checkpoints, made by scripts/fixtures/models.py. */
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { dispatchModel, noGrad, tensor, type Device } from 'module-device';
import { expectDevice, expectNoLeaks } from 'module-device/testing';
import { KeyValueCache } from '../../examples/models/attention';
import { embed, loadBert } from '../../examples/models/bert';
import { generate, loadGpt2 } from '../../examples/models/gpt2';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { outputOf, runExample, runNode } from '../support/programs';

interface Expected {
  bert: { sentences: string[]; ids: number[][]; firstStates: number[][]; embeddings: number[][] };
  gpt2: { prompt: string; ids: number[]; logits: number[][]; tokens: number[] };
}

const FIXTURES = path.join(__dirname, '..', 'fixtures', 'models');
const BERT = path.join(FIXTURES, 'bert');
const GPT2 = path.join(FIXTURES, 'gpt2');

function readJson(...parts: string[]): unknown {
  return JSON.parse(readFileSync(path.join(...parts), 'utf8'));
}

const { bert, gpt2 } = readJson(FIXTURES, 'expected.json') as Expected;

const batchOf = (ids: number[], device: Device) => tensor([ids], { dtype: 'int32', device });

describeEachDevice('BERT', (device) => {
  test("gives transformers' vector for each token", async () => {
    using model = await loadBert(BERT, { device });
    expectDevice(model, device);
    expectClose(model.forward(batchOf(bert.ids[0], device)), bert.firstStates);
  });

  test('embeds a padded batch as transformers embeds each text alone, and leaks nothing', async () => {
    using model = await loadBert(BERT, { device });
    await expectNoLeaks(() => {
      using vectors = embed(model, bert.ids);
      expectClose(vectors, bert.embeddings);
    });
  });

  test('runs in half precision', async () => {
    using model = await loadBert(BERT, { device, dtype: 'float16' });
    expectClose(embed(model, bert.ids), bert.embeddings, { atol: 5e-3 });
  });
});

describeEachDevice('GPT-2', (device) => {
  test("gives transformers' logits at every position", async () => {
    using model = await loadGpt2(GPT2, { device });
    expect(model.lm_head.weight).toBe(model.wte.weight);
    expectClose(model.forward(batchOf(gpt2.ids, device)), gpt2.logits);
  });

  test('gives the same logits when the prompt reaches the cache in pieces', async () => {
    using model = await loadGpt2(GPT2, { device });
    using cache = new KeyValueCache(gpt2.ids.length);
    for (const end of [2, 3, 5]) {
      const piece = batchOf(gpt2.ids.slice(cache.length, end), device);
      expectClose(
        noGrad(() => model.forward(piece, cache)),
        gpt2.logits[end - 1],
      );
    }
    expect(() => model.forward(batchOf([1], device), cache)).toThrow(/holds 5 tokens, not 6/);
  });

  test("generates transformers' greedy tokens up to the end of text, and leaks nothing", async () => {
    using model = await loadGpt2(GPT2, { device });
    await expectNoLeaks(() => {
      expect([...generate(model, gpt2.ids, 24)]).toEqual(gpt2.tokens);
    });
  });
});

describeEachGpu(
  'A model spread over two GPUs and the CPU',
  () => {
    test('BERT embeds as it does whole', async () => {
      const deviceMap = { embeddings: 'cuda:0', 'layers.0': 'cpu', 'layers.1': 'cuda:1' };
      using model = await loadBert(BERT);
      await dispatchModel(model, deviceMap);
      expectClose(embed(model, bert.ids), bert.embeddings);
    });

    test('GPT-2 generates as it does whole', async () => {
      const ends = { wte: 'cuda:0', wpe: 'cuda:1', ln_f: 'cuda:1', lm_head: 'cuda:0' };
      using model = await loadGpt2(GPT2);
      await dispatchModel(model, { ...ends, 'h.0': 'cpu', 'h.1': 'cuda:1' });
      expect([...generate(model, gpt2.ids, 6)]).toEqual(gpt2.tokens.slice(0, 6));
    });
  },
  2,
);

test('a text that is empty, or longer than the model reads, is refused', async () => {
  using encoder = await loadBert(BERT);
  using decoder = await loadGpt2(GPT2);
  expect(() => embed(encoder, [Array<number>(17).fill(1)])).toThrow(/reads 16 tokens.* has 17/);
  expect(() => [...generate(decoder, gpt2.ids, 28)]).toThrow(/reads 32 tokens, not 5 and 28 more/);
  expect(() => [...generate(decoder, [], 1)]).toThrow(/prompt is empty/);
});

describe('The programs', () => {
  test('similarity ranks sentences by their cosine with the first', () => {
    const [first, ...others] = bert.embeddings;
    const ranked = others
      .map((vector) => vector.reduce((sum, value, index) => sum + value * first[index], 0))
      .map((cosine, index) => ({ cosine, sentence: bert.sentences[index + 1] }))
      .sort((a, b) => b.cosine - a.cosine)
      .map(({ cosine, sentence }) => `${cosine.toFixed(3)}  ${sentence}`);
    const output = runExample('similarity', '--device', 'cpu', '--model', BERT, ...bert.sentences);
    expect(output.trim().split(/\n */).slice(1)).toEqual(ranked);
  });

  test('generate continues a prompt on the device that it is given', () => {
    const { model } = readJson(GPT2, 'tokenizer.json') as { model: { vocab: object } };
    const words = Object.keys(model.vocab);
    const options = ['--device', 'cuda:1', '--model', GPT2, '--tokens', '4', gpt2.prompt];
    const program = ['-r', 'module-device/simulate', 'out/examples/generate.js', ...options];
    const { stdout, stderr } = runNode(program);
    const continuation = gpt2.tokens.slice(0, 4).map((token) => words[token]);
    expect(stdout.trim()).toBe([gpt2.prompt, ...continuation].join(' '));
    expect(stderr).toContain('4 tokens on cuda:1');
  });

  test('a model of another kind is refused by name', () => {
    expect(() => outputOf(['out/examples/generate.js', '--model', BERT])).toThrow(
      /has model_type "bert". Choose one with "gpt2"/,
    );
  });
});
