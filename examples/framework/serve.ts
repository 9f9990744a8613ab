/** Three models share a GPU that has places for two. */
import { randn } from 'module-device';
import { useGpus } from '../gpus';
import { ModelPool } from './pool';
import { Scorer } from './scorer';

async function main(): Promise<void> {
  using _gpus = useGpus(1, '10MiB');
  const models = new Map(['spam', 'tone', 'topic'].map((name) => [name, new Scorer(1024)]));
  for (const [name, model] of models) {
    model.registerTransferHook((_model, device) => console.log(`${name} moved to ${device}`));
  }

  const pool = new ModelPool(models, 'cuda', 2);
  const input = randn([1024]);
  const requests = ['spam', 'tone', 'spam', 'topic', 'tone'].map(async (name) => {
    const [score] = await pool.serve(name, input);
    console.log(`${name} scored ${score.toFixed(3)}`);
  });
  await Promise.all(requests);
}

void main();
