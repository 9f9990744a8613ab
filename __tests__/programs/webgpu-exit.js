// Ends in the way that its first argument names, while the WebGPU device is at work.
const md = require('module-device');

const [ending, products = '20'] = process.argv.slice(2);

function queueWork() {
  const x = md.ones([128, 128], { device: 'webgpu' });
  for (let step = 0; step < Number(products); step++) x.matmul(x).dispose();
  return x;
}

const ENDINGS = {
  return() {
    queueWork();
    process.exitCode = 7;
  },
  'process.exit'() {
    queueWork();
    process.exit(7);
  },
  'uncaught error'() {
    queueWork();
    throw new Error('uncaught');
  },
  'exit during a transfer'() {
    queueWork();
    const onProgress = () => setTimeout(() => process.exit(7), 10);
    void md.ones([2 ** 24]).toAsync('webgpu', { onProgress });
  },
  'exit during the start'() {
    void md.warmUp('webgpu');
    setTimeout(() => process.exit(7), Number(products));
  },
  'read in an exit handler'() {
    let x;
    process.on('exit', () => (process.exitCode = x.add(6).max().item()));
    x = queueWork();
  },
  'exit under hours of work'() {
    const x = md.ones([4096, 4096], { device: 'webgpu' });
    // With about twice as many, the queue would be full and a launch would wait for the GPU.
    for (let step = 0; step < 500; step++) x.matmul(x).dispose();
    process.on('exit', () => (process.exitCode = 7));
    setTimeout(() => process.exit(0), 200);
  },
};

ENDINGS[ending]();
