/**
 * Says what a JPEG or PNG file shows, among ImageNet's 1,000 classes.
 *
 *   node out/examples/classify.js [--device cuda] [--model name or folder] [--labels same] image
 */
import { parseArgs } from 'node:util';
import { bestDevice, noGrad, tidy } from 'module-device';
import { modelFolder } from './hub';
import { preprocess, readImage } from './models/image';
import { readConfig } from './models/pretrained';
import { loadResNet, readTimmConfig } from './models/resnet';

const SHOWN = 5;

/** timm keeps the names in its Python package. This model's config.json has the same list. */
async function classNames(model: string): Promise<Record<number, string>> {
  const config = readConfig(await modelFolder(model, ['config.json']), {});
  return (config as { id2label?: Record<number, string> }).id2label ?? {};
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      device: { type: 'string' },
      model: { type: 'string', default: 'timm/resnet18.a1_in1k' },
      labels: { type: 'string', default: 'microsoft/resnet-50' },
    },
  });
  if (positionals.length !== 1) throw new Error('Give one JPEG or PNG file.');
  using image = readImage(positionals[0]);

  const folder = await modelFolder(values.model, ['config.json', 'model.safetensors']);
  const names = await classNames(values.labels);
  using model = await loadResNet(folder, { device: values.device ?? bestDevice() });
  if (Object.keys(names).length !== model.fc.outFeatures) {
    throw new Error(
      `${values.labels} does not name the model's ${model.fc.outFeatures} classes. ` +
        'Give --labels a folder whose config.json has them as id2label.',
    );
  }

  const [chances, classes] = noGrad(() =>
    tidy(() => {
      const input = preprocess(image.to(model.device), readTimmConfig(folder).pretrained_cfg);
      const probabilities = model.forward(input).squeeze(0).softmax();
      const best = probabilities.topk(Math.min(SHOWN, probabilities.numel));
      return [best.values.toArray(), best.indices.toArray()] as number[][];
    }),
  );

  console.log(`${positionals[0]}, on ${model.device}:`);
  classes.forEach((index, rank) => {
    console.log(`${(100 * chances[rank]).toFixed(1).padStart(5)}%  ${names[index]}`);
  });
}

main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 1;
});
