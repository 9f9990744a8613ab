// Times another library on WebGPU for bench/webgpu.ts, and prints the seconds of each round as
// JSON.
const { performance } = require('node:perf_hooks');
const { findDawn } = require('../../dist/runtime/webgpu/package');

const { library, work, size, adds, rounds } = JSON.parse(process.argv[2]);

const { create, globals } = require(findDawn());
Object.assign(globalThis, globals);
Object.defineProperty(globalThis, 'navigator', { value: { gpu: create([]), userAgent: 'Node' } });

const ones = (count) => new Float32Array(count).fill(1);

/** For each library, the work as functions that end by reading their result. */
const LIBRARIES = {
  async 'jax-js'() {
    const { init, defaultDevice, numpy } = require('@jax-js/jax');
    await init('webgpu');
    defaultDevice('webgpu');

    // An array of equal numbers would be kept as one.
    const values = () => ones(size * size).fill(0, 1, 2);
    const [a, b] = [0, 1].map(() => numpy.array(values(), { shape: [size, size] }));
    return {
      matmul: () => numpy.matmul(a.ref, b.ref).data(),
      adds() {
        let sum = a.ref;
        for (let count = 0; count < adds; count++) sum = sum.add(b.ref);
        return sum.data();
      },
    };
  },

  async tfjs() {
    const tf = require('@tensorflow/tfjs-core');
    require('@tensorflow/tfjs-backend-webgpu');
    // Otherwise it computes small tensors on the CPU.
    tf.env().set('WEBGPU_CPU_FORWARD', false);
    if (!(await tf.setBackend('webgpu'))) throw new Error('tfjs did not start on WebGPU.');

    const [a, b] = [0, 1].map(() => tf.tensor(ones(size * size), [size, size]));
    const read = (result) => result.data().finally(() => result.dispose());
    return {
      matmul: () => read(tf.matMul(a, b)),
      adds() {
        let sum = tf.clone(a);
        for (let count = 0; count < adds; count++) {
          const previous = sum;
          sum = tf.add(previous, b);
          previous.dispose();
        }
        return read(sum);
      },
    };
  },
};

async function main() {
  const run = (await LIBRARIES[library]())[work];
  const last = (await run()).at(-1);
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    await run();
    times.push((performance.now() - start) / 1000);
  }
  // An open device keeps the process alive.
  process.stdout.write(JSON.stringify({ times, last }), () => process.exit());
}

void main();
