/**
 * Ranks sentences by how close each is in meaning to the first.
 *
 *   node out/examples/similarity.js [--device cuda] [--model name or folder] [sentences...]
 */
import { parseArgs } from 'node:util';
import { bestDevice, tidy } from 'module-device';
import { modelFolder } from './hub';
import { embed, loadBert } from './models/bert';
import { loadTokenizer } from './models/pretrained';

const SENTENCES = [
  'The graphics card ran out of memory.',
  'She planted tomatoes along the garden wall.',
  'There is no room left on the GPU.',
  'My laptop will not turn on.',
];

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: 'string' },
      model: { type: 'string', default: 'sentence-transformers/all-MiniLM-L6-v2' },
    },
  });
  const sentences = positionals.length > 0 ? positionals : SENTENCES;
  if (sentences.length < 2) throw new Error('Give at least two sentences, each in quotes.');

  const folder = await modelFolder(values.model);
  const tokenizer = loadTokenizer(folder);
  using model = await loadBert(folder, { device: values.device ?? bestDevice() });

  const texts = sentences.map((sentence) => tokenizer.encode(sentence).ids);
  const cosines = tidy(() => {
    const vectors = embed(model, texts);
    const first = vectors.slice(0, 0, 1).squeeze(0);
    return vectors.matmul(first).toArray() as number[];
  });

  console.log(`Closest to "${sentences[0]}", on ${model.device}:`);
  const others = sentences
    .map((sentence, index) => ({ sentence, cosine: cosines[index] }))
    .slice(1);
  for (const { sentence, cosine } of others.sort((a, b) => b.cosine - a.cosine)) {
    console.log(`${cosine.toFixed(3).padStart(6)}  ${sentence}`);
  }
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
