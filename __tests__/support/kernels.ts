/** Launches one kernel on a GPU and on the CPU, with exactly the layouts asked for, and compares. */
import { cuda, device, tensor, tidy, type Device, type AnyDType as DType } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import type { KernelName } from '../../src/core/kernel-table';
import { denseStrides, numelOf } from '../../src/core/shape';
import type { Constant, Operands, Scalars } from '../../src/runtime/launch';
import type { WebGpuBackend } from '../../src/runtime/webgpu/backend';
import { openWebGpu } from '../../src/runtime/webgpu/provider';
import { launchFused } from '../../src/tensor/ops/composites';
import { describeWebGpu, ON_THE_DRIVER } from './devices';

export interface Spec {
  dtype: DType;
  shape: number[];
  strides?: number[];
  offset?: number;
  /** The element at each place of the storage. */
  value?: (place: number) => number;
}

export interface Case {
  kernel: string;
  operands: (Spec | Constant | undefined)[];
  scalars?: number[];
  /** The error allowed, relative to the larger of 1 and the expected value. None by default. */
  tolerance?: number;
}

// Under Jest each look-up of a global is slow, and this one is made for every element.
const { imul } = Math;

/** Whole numbers from -4 to 4 with no short period. Sums of their products are exact. */
export function smallWhole(place: number): number {
  return ((imul(place + 1, 0x9e3779b1) >>> 16) % 9) - 4;
}

/** Fractions between -4 and 4. */
export function fraction(place: number): number {
  return imul(place + 1, 0x9e3779b1) / 2 ** 29;
}

/** Without the cache each buffer is an allocation of its own, so that any overrun faults. */
function describeKernels(name: string, body: () => void): void {
  describe(`${name}, on the simulator`, () => {
    let simulation: Disposable;
    beforeAll(() => {
      simulation = simulateCuda({ cacheMemory: false });
    });
    afterAll(() => simulation[Symbol.dispose]());
    body();
  });
  if (cuda.isAvailable()) describe(`${name}, ${ON_THE_DRIVER}`, body);
}

/** That of the enclosing block. */
let currentGpu = device('cuda:0');

export const webGpuQueue = () => (openWebGpu() as WebGpuBackend).queue;

/** Its grids are kept narrow, so that a small launch takes several rows of workgroups. */
export function describeWebGpuKernels(name: string, body: (gpu: Device) => void): void {
  describeWebGpu(name, (gpu) => {
    let ownLimits: object;
    beforeAll(() => {
      currentGpu = gpu;
      ownLimits = { ...webGpuQueue().limits };
      Object.assign(webGpuQueue().limits, { maxComputeWorkgroupsPerDimension: largestGrid() });
    });
    afterAll(() => {
      currentGpu = device('cuda:0');
      Object.assign(webGpuQueue().limits, ownLimits);
    });
    body(gpu);
  });
}

/** For cases that CUDA's kernels and WebGPU's must both pass. */
export function describeEachGpuKernels(name: string, body: (gpu: Device) => void): void {
  describeKernels(name, () => body(device('cuda:0')));
  describeWebGpuKernels(name, body);
}

/** Tests take their sizes from this, so that they reach the same code on any card. */
export function multiprocessors(): number {
  return currentGpu.type === 'cuda' ? cuda.getDeviceProperties().multiProcessorCount : 4;
}

/** As in addon/cuda/compute/queue.h. With more work than this, a block takes several shares. */
export function largestGrid(): number {
  return 128 * multiprocessors();
}

/** The storage ends with the view's last element. */
function build(spec: Spec, position: number, target: Device) {
  const { dtype, shape, strides = denseStrides(shape), offset = 0 } = spec;
  const reach = shape.reduce((sum, size, dim) => sum + (size - 1) * strides[dim], offset + 1);
  const value = spec.value ?? ((place: number) => smallWhole(place + 1000 * position));
  const values = new Float64Array(numelOf(shape) === 0 ? 0 : reach).map((_, place) => value(place));
  const whole = tensor(values).to(dtype).to(target);
  return { whole, view: whole.view.with(shape, strides, offset) };
}

/** Gives all of every operand's storage afterwards, so that a stray write shows too. */
export function run({ kernel, operands, scalars }: Case, target: Device) {
  return tidy(() => {
    const built = operands.map((spec, position) =>
      spec && 'shape' in spec ? build(spec, position, target) : { whole: undefined, view: spec },
    );
    const views = built.map(({ view }) => view) as unknown as Operands;
    launchFused(kernel as KernelName, views, scalars as unknown as Scalars<KernelName>);
    return built.map(({ whole }) => whole?.cpu().toTypedArray() ?? []);
  });
}

export function expectSameAsCpu(testCase: Case, gpu = currentGpu): void {
  expectSameResults(testCase, run(testCase, gpu), run(testCase, device('cpu')));
}

type Results = ReturnType<typeof run>;

export function expectSameResults(testCase: Case, actual: Results, expected: Results): void {
  const { tolerance = 0 } = testCase;
  const differences = [];
  for (const [operand, values] of expected.entries()) {
    for (let place = 0; place < values.length && differences.length < 5; place++) {
      const [wanted, got] = [values[place], actual[operand][place]];
      if (got === wanted) continue;
      const error = Math.abs(Number(got) - Number(wanted)) / Math.max(1, Math.abs(Number(wanted)));
      const matches = Object.is(got, wanted) || error < tolerance;
      if (!matches) differences.push({ operand, place, wanted: `${wanted}`, got: `${got}` });
    }
  }
  expect(differences.length > 0 && { ...testCase, differences }).toBe(false);
}

export const FLOATS = ['float32', 'float16', 'bfloat16'] as const;

/** Two roundings of a result in each dtype. */
export const TOLERANCE = { float32: 2e-6, float16: 2e-3, bfloat16: 1.6e-2 };

export type MatrixLayout = 'rows' | 'columns' | 'padded' | 'scattered';

function matrix(dtype: DType, batch: number[], rows: number, columns: number, as: MatrixLayout) {
  const strides = {
    rows: [columns, 1],
    columns: [1, rows],
    padded: [columns + 3, 1],
    scattered: [2 * columns + 1, 2],
  }[as];
  const size = rows * strides[0] + columns * strides[1];
  const batchStrides = denseStrides(batch).map((stride) => stride * size);
  const offset = as === 'padded' ? 1 : 0;
  return {
    dtype,
    shape: [...batch, rows, columns],
    strides: [...batchStrides, ...strides],
    offset,
  };
}

export interface Product {
  dtype?: DType;
  batch?: number[];
  a?: MatrixLayout;
  b?: MatrixLayout;
  bias?: boolean;
}

export function product(m: number, n: number, k: number, options: Product = {}) {
  const { dtype = 'float32', batch = [], a = 'rows', b = 'rows', bias = false } = options;
  const operands: [Spec, Required<Omit<Spec, 'value'>>, Required<Omit<Spec, 'value'>>, Spec?] = [
    { dtype, shape: [...batch, m, n] },
    matrix(dtype, batch, m, k, a),
    matrix(dtype, batch, k, n, b),
    bias ? { dtype, shape: [n] } : undefined,
  ];
  return { kernel: 'matmul', operands };
}

/** The batch of products of 129 by 131 that has a large tile for every multiprocessor. */
export function batchForLargeTiles(): number[] {
  return [Math.ceil(multiprocessors() / 4)];
}
