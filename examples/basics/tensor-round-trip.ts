/** A tensor goes from the CPU to a GPU and back. */
import { tensor } from 'module-device';
import { useGpus } from '../gpus';

useGpus(1);
using original = tensor([1, 2, 3]);
using onGpu = original.cuda();
using back = onGpu.cpu();

for (const each of [original, onGpu, back]) {
  console.log(`${each.device}`, each.toArray());
}
