/**
 * Continues a text with GPT-2, taking the likeliest token each time.
 *
 *   node out/examples/generate.js [--device cuda] [--model name or folder] [--tokens 30] [prompt]
 */
import { parseArgs } from 'node:util';
import { bestDevice } from 'module-device';
import { modelFolder } from './hub';
import { generate, loadGpt2 } from './models/gpt2';
import { loadTokenizer } from './models/pretrained';

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: 'string' },
      model: { type: 'string', default: 'distilbert/distilgpt2' },
      tokens: { type: 'string', default: '30' },
    },
  });
  if (!/^[1-9]\d*$/.test(values.tokens)) {
    throw new Error(`--tokens cannot be '${values.tokens}'. Give a whole number from 1 up.`);
  }
  const prompt = positionals.join(' ') || 'Once upon a time';

  const folder = await modelFolder(values.model);
  const tokenizer = loadTokenizer(folder);
  using model = await loadGpt2(folder, { device: values.device ?? bestDevice() });

  const promptIds = tokenizer.encode(prompt).ids;
  const start = performance.now();
  const tokens = [...generate(model, promptIds, Number(values.tokens))];
  const rate = (1000 * tokens.length) / (performance.now() - start);

  console.log(tokenizer.decode([...promptIds, ...tokens], { clean_up_tokenization_spaces: false }));
  console.error(`(${tokens.length} tokens on ${model.device}, ${rate.toPrecision(3)} a second.)`);
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
