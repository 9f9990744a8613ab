/** `node -r module-device/simulate app.js` runs an unchanged program on two simulated GPUs. */
import { isMainThread } from 'node:worker_threads';
import { simulateCuda } from './simulation';

simulateCuda({ devices: 2 });

// Node preloads this in each worker thread too.
if (isMainThread) {
  process.stderr.write(
    'module-device: cuda:0 and cuda:1 are simulated GPUs, which run on the CPU. ' +
      'Their speed says nothing of a real GPU.\n',
  );
}
