// Runs a GGUF model with node-llama-cpp, and answers each message of its parent with a number.
// Its arguments are the file, the number of threads, and the most tokens in a text.
const { performance } = require('node:perf_hooks');

/** As `secondsFor` in bench/llama.ts. */
async function secondsFor(sequence, { prompt, count }) {
  const tokens = sequence.evaluate(prompt, { temperature: 0, yieldEogToken: true });
  if (count > 0) await tokens.next();
  const steps = Math.max(count, 1);
  const start = performance.now();
  for (let step = 0; step < steps; step++) await tokens.next();
  const seconds = (performance.now() - start) / 1000 / steps;
  await tokens.return();
  return seconds;
}

/** The mean of the negative log-likelihoods of all tokens but the first. */
async function lossOf(sequence, { window }) {
  const targets = window.slice(1);
  // The token that is selected has the largest logit. In 3.22.3, `includeMax` leaves that one out.
  const asking = (target) => ({
    generateNext: {
      logits: { filter: { tokens: [target], includeSelected: true } },
      totalLogitWeight: true,
    },
  });
  const results = await sequence.controlledEvaluate(
    targets.map((target, at) => [window[at], asking(target)]),
  );
  const losses = results.map(({ next: { logits, totalLogitWeight } }, at) => {
    return Math.max(...logits.values()) + Math.log(totalLogitWeight) - logits.get(targets[at]);
  });
  return losses.reduce((sum, loss) => sum + loss) / losses.length;
}

async function open(modelPath, threads, contextSize) {
  const { getLlama } = await import('node-llama-cpp');
  const llama = await getLlama({
    gpu: false,
    build: 'never',
    maxThreads: threads,
    logLevel: 'error',
  });
  const model = await llama.loadModel({ modelPath });
  const sequenceWith = async (flashAttention) => {
    const context = await model.createContext({ contextSize, threads, flashAttention });
    return context.getSequence();
  };
  return { flash: await sequenceWith(true), plain: await sequenceWith(false) };
}

const [file, ...numbers] = process.argv.slice(2);
const sequences = open(file, ...numbers.map(Number));

process.on('message', async (request) => {
  const sequence = (await sequences)[request.attention];
  await sequence.clearHistory();
  process.send(await (request.window ? lossOf : secondsFor)(sequence, request));
});
process.on('disconnect', () => process.exit());
