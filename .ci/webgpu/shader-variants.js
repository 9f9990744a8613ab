// Finds the shaders that the WebGPU kernels ask for, by launching each on a queue that only
// records.
const assert = require('node:assert/strict');
const { metaBackend } = require('../../dist/runtime/backend');
const { withTemporaries } = require('../../dist/runtime/scope');
const { View } = require('../../dist/runtime/view');
const { KERNELS, ROWS } = require('../../dist/runtime/webgpu/kernels');

const view = (dtype, ...shape) => View.allocate(metaBackend, dtype, shape);

/** Long enough for every kernel to take several passes. */
const LONG = 20_000;

/** Each is a kernel, its operands and its scalars. */
function* launchesOfAny(dtype) {
  const line = view(dtype, LONG);
  const cube = view(dtype, 1, LONG, 1);
  const index = view('int64', 1, LONG);
  const number = { dtype, value: 1 };
  yield ['copy', [line, view('float32', LONG)]];
  yield ['copy', [line, number]];
  yield ['where', [line, view('bool', LONG), line, number]];
  yield ['arange', [line], [0]];
  yield ['add', [line, line, number]];
  yield ['lt', [view('bool', LONG), line, line]];
  for (const kernel of ['sum', 'max']) yield [kernel, [view(dtype, 1, 1), cube]];
  yield ['argmax', [view('int64', 1, 1), cube]];
  yield ['cumsum', [cube, cube]];
  yield ['argsort', [index, view(dtype, 1, LONG)], [0]];
  for (const kernel of ['gather', 'scatter']) yield [kernel, [cube, cube, index]];
  for (const m of [1, 64]) {
    yield ['matmul', [view(dtype, m, 64), view(dtype, m, LONG), view(dtype, LONG, 64), undefined]];
  }
}

function* launchesOfFloat(dtype) {
  const line = view(dtype, LONG);
  const row = view(dtype, 1, LONG);
  const state = view('float32', LONG);
  yield ['mean', [view(dtype, 1, 1), view(dtype, 1, LONG, 1)]];
  for (const kernel of ['softmax', 'logSoftmax']) yield [kernel, [row, row]];
  yield ['layerNorm', [row, row, line, line], [0]];
  yield ['rmsNorm', [row, row, line], [0]];
  yield ['rotary', [row, row, view(dtype, 1, LONG / 2), view(dtype, 1, LONG / 2)], [0]];
  for (const kernel of ['uniform', 'normal']) yield [kernel, [line], [0, 0]];
  yield ['sgd', [line, line, state], [0, 0, 0]];
  yield ['adamW', [line, line, state, state], [0, 0, 0, 0, 0, 1]];
  for (const bits of [4, 8]) {
    const packed = view('uint8', 64, 2 + 4 * bits);
    yield ['quantize', [packed, view(dtype, 64, 32)], [bits]];
    yield ['dequantize', [view(dtype, 64, 32), packed], [bits]];
    for (const m of [1, 64]) {
      const operands = [view(dtype, m, 64), view(dtype, m, 32), packed, view(dtype, 64)];
      yield ['quantizedMatmul', operands, [bits]];
    }
  }
}

function* launches() {
  for (const dtype of ['float32', 'float16', 'int64']) yield* launchesOfAny(dtype);
  for (const dtype of ['float32', 'float16']) yield* launchesOfFloat(dtype);

  const line = view('float32', LONG);
  const cube = view('float32', 1, LONG, 1);
  for (const row of Object.keys(ROWS)) yield [row, [line, line, line]];
  yield ['scatterAdd', [cube, cube, view('int64', 1, LONG)]];
  yield ['checkScores', [line]];
}

/** The sources, by the shaders' names. */
function shaderVariants() {
  const sources = new Map();
  const queue = {
    limits: { maxComputeWorkgroupsPerDimension: 65_535 },
    mostWork: 2 ** 36,
    shader: (name, generate) => sources.set(name, sources.get(name) ?? generate()),
    dispatch() {},
    scratch: (dtype, shape) => view(dtype, ...shape),
  };
  const unlaunched = new Set(Object.keys(KERNELS));
  withTemporaries(() => {
    for (const [kernel, operands, scalars = []] of launches()) {
      KERNELS[kernel](queue, operands, scalars);
      unlaunched.delete(kernel);
    }
  });
  assert.deepEqual([...unlaunched], [], `Give each kernel a launch in ${__filename}.`);
  return sources;
}

module.exports = { shaderVariants };
