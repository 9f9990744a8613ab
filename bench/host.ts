/**
 * The host's share of a step at a real card's sizes. The driver is the simulator as an H100 in a dry
 * run: it checks each call and runs no kernel, so what is timed is our work and those checks.
 */
import { createRequire } from 'node:module';
import path from 'node:path';
import { AdamW, crossEntropy, cuda, noGrad, tidy } from 'module-device';
import { growthRow, speedRows, type Benchmark } from './harness';
import { distilGpt2, miniLm, tokenIds } from './models';
import { roundsOf, settings, sized } from './settings';

const LARGE_HEAP = sized(2 ** 30, 2 ** 24);
const GPU = { device: 'cuda' };

/** Through the environment, so that a checkout whose `simulateCuda` has no dry run is measured too. */
function useDryRun(): void {
  const binaries = path.join(settings.root, 'dist', 'native', 'binaries');
  const { SIMULATOR_PATH } = createRequire(__filename)(binaries) as { SIMULATOR_PATH: string };
  Object.assign(process.env, {
    MODULE_DEVICE_CUDA_DRIVER: SIMULATOR_PATH,
    MODULE_DEVICE_SIMULATED_CARD: 'H100',
    MODULE_DEVICE_SIMULATED_DRY_RUN: '1',
    MODULE_DEVICE_CUBLAS: 'off',
  });
  const { name } = cuda.getDeviceProperties();
  if (name !== 'Simulated H100') throw new Error(`${name} was opened before the simulator.`);
}

/** The mean, after as long to warm up. A median would hide a collection that few steps pay for. */
function meanSeconds(step: () => unknown): number {
  const milliseconds = sized(300 * roundsOf(7), 0);
  const measure = () => {
    const start = performance.now();
    let steps = 0;
    do {
      tidy(() => void step());
      cuda.synchronize();
      steps += 1;
    } while (performance.now() - start < milliseconds);
    return (performance.now() - start) / 1000 / steps;
  };
  measure();
  return measure();
}

/** Small live objects, since a collection's time follows their number. */
function fillHeap(): object[][] {
  const chunks: object[][] = [];
  while (process.memoryUsage().heapUsed < LARGE_HEAP) {
    chunks.push(Array.from({ length: 100_000 }, (_, id) => ({ id, tags: [id] })));
  }
  return chunks;
}

function hostTime(name: string, title: string, prepare: () => () => unknown): Benchmark {
  const run = () => {
    useDryRun();
    const step = prepare();
    const empty = meanSeconds(step);
    const heap = fillHeap();
    // Filling the heap has made a collection due, which is no cost of the step.
    cuda.emptyCache();
    const full = meanSeconds(step);
    // This use keeps the objects alive until here.
    heap.length = 0;
    return [
      ...speedRows(`${title}, dry-run H100`, empty),
      growthRow(`${title}, with an empty JS heap and one of 1 GiB`, empty, full, 1.5),
    ];
  };
  return { name: `host/${name}`, run };
}

export const host: Benchmark[] = [
  hostTime('distilgpt2-8x512', 'distilgpt2 forward, 8×512', () => {
    const [model, ids] = [distilGpt2(GPU), tokenIds(8, 512, 'cuda')];
    return () => noGrad(() => model.forward(ids));
  }),
  hostTime('minilm-64x256', 'MiniLM forward, 64×256', () => {
    const [model, ids] = [miniLm(GPU), tokenIds(64, 256, 'cuda')];
    return () => noGrad(() => model.forward(ids));
  }),
  hostTime('training-8x512', 'distilgpt2 AdamW step, 8×512', () => {
    const [model, ids] = [distilGpt2(GPU), tokenIds(8, 512, 'cuda')];
    const optimizer = new AdamW(model.parameters());
    return () => {
      optimizer.zeroGrad();
      crossEntropy(model.forward(ids).reshape([ids.numel, -1]), ids.reshape([-1])).backward();
      optimizer.step();
    };
  }),
];
