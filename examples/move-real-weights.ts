/**
 * Holds a real checkpoint's tensors in a decorated module, moves it round two GPUs, and compares
 * every byte with the file.
 *
 *   node out/examples/move-real-weights.js [model name or folder]
 */
import path from 'node:path';
import { loadSafetensors, Module, module_device, type Device, type Tensor } from 'module-device';
import { useGpus } from './gpus';
import { modelFolder } from './hub';

@module_device({
  compatibilityCheck: true,
  persistentDummy: false,
  onDeviceTransfer: (_module, device, { bytes }) =>
    console.log(`Moved ${bytes} bytes to ${device}`),
})
class Weights extends Module {
  declare readonly device: Device;

  constructor(tensors: ReadonlyMap<string, Tensor>) {
    super();
    for (const [key, tensor] of tensors) this.registerBuffer(key.replaceAll('.', '/'), tensor);
  }
}

function bytesOf(tensor: Tensor): Buffer {
  return Buffer.from(tensor.toTypedArray().buffer);
}

async function main(model = 'sentence-transformers/all-MiniLM-L6-v2'): Promise<void> {
  const file = path.join(await modelFolder(model, ['model.safetensors']), 'model.safetensors');
  using _gpus = useGpus(2);
  using weights = new Weights(await loadSafetensors(file));

  for (const target of ['cuda:0', 'cuda:1', 'cpu']) weights.to(target);

  const moved = weights.stateDict();
  for (const [key, original] of await loadSafetensors(file)) {
    const survivor = moved.get(key.replaceAll('.', '/'));
    if (!survivor || !bytesOf(survivor).equals(bytesOf(original))) {
      throw new Error(`${key} changed on the way.`);
    }
  }
  console.log(`Every byte of the ${moved.size} tensors is unchanged.`);
}

void main(process.argv[2]);
