/** Whether planning takes time in proportion to the number of tensors. */
import {
  inferDeviceMap,
  Linear,
  Sequential,
  withEmptyWeights,
  type InferDeviceMapOptions,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { printTable, showSeconds, timePerCall, type Row } from './harness';

const WIDTH = 128;
const BYTES_PER_LAYER = 4 * (WIDTH * WIDTH + WIDTH);

/** Ten times the tensors may take up to this many times as long: a quadratic planner takes 100. */
const MOST_GROWTH = 20;

/**
 * Seconds for one plan. Small models take turns, as many as make up the large one: planning the same
 * small one again and again would time the processor's cache, which a user's one call does not find warm.
 */
function timePlanning(
  tensors: number,
  total: number,
  optionsFor: (bytes: number) => InferDeviceMapOptions,
): number {
  const layers = tensors / 2;
  const build = () =>
    new Sequential(...Array.from({ length: layers }, () => new Linear(WIDTH, WIDTH)));
  const models = Array.from({ length: total / tensors }, () => withEmptyWeights(build));
  const options = optionsFor(layers * BYTES_PER_LAYER);
  const planAll = () => models.map((model) => inferDeviceMap(model, options));
  return timePerCall(planAll, 3) / models.length;
}

function rowFor(
  plan: string,
  total: number,
  optionsFor: (bytes: number) => InferDeviceMapOptions,
): Row {
  const sizes = [total / 10, total];
  const [few, many] = sizes.map((tensors) => timePlanning(tensors, total, optionsFor));
  return {
    measure: `inferDeviceMap ${plan}, ${sizes.map((size) => size.toLocaleString('en')).join(' and ')} tensors`,
    ours: `${showSeconds(few)} and ${showSeconds(many)} (${(many / few).toFixed(1)}×)`,
    target: `linear: under ${MOST_GROWTH}×`,
    met: many / few < MOST_GROWTH,
  };
}

// Planning asks the driver only how much memory is free, so it costs the same on any GPU.
using _gpus = simulateCuda({ devices: 2 });
const offloading = (bytes: number) => ({
  maxMemory: { 0: bytes / 4, 1: bytes / 4, cpu: bytes / 4 },
});
printTable('Planning', [
  rowFor('over two GPUs', 10_000, () => ({})),
  rowFor('with offloading', 10_000, offloading),
  rowFor('with offloading', 100_000, offloading),
]);
