/** Replays the cases that scripts/fixtures/generate.py recorded from PyTorch. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { device, Parameter, Tensor, tensor, tidy, type Device, type DType } from 'module-device';
import { addon } from '../../src/native/addon';
import { expectClose, flatten } from './close';
import { describeEachDevice } from './devices';

/** As in scripts/fixtures/recipes.py. NaN and the infinities are strings. */
interface Recipe {
  shape: number[];
  dtype?: DType;
  layout?: 'transposed' | 'heads' | 'gapped' | 'expanded';
  positive?: boolean;
  below?: number;
  values?: (number | string)[];
  frozen?: boolean;
}

interface Summary {
  dtype: DType;
  shape: number[];
  values: (number | string)[];
}

interface Case {
  operation: string;
  inputs: unknown[];
  results: Summary[];
  gradients: Summary[];
}

/** What a case's operation means, where it is not a method of its first input. */
type Calls = Partial<Record<string, (...inputs: never[]) => Tensor | Tensor[]>>;

const FOLD = 61;
const GRADIENT_SEED = 9;

/** About two roundings for the half types, whose gradients are rounded at each step. */
const TOLERANCES: Partial<Record<DType, number>> = {
  float32: 1e-5,
  float64: 1e-5,
  float16: 2e-3,
  bfloat16: 1.6e-2,
};

function element({ dtype = 'float32', positive, below }: Recipe, position: number, seed: number) {
  const noise = (position * position * 31 + position * 17 + seed * 1013) % 65521;
  if (below !== undefined) return noise % below;
  if (dtype === 'bool') return (noise % 7) % 2;
  if (dtype.includes('int')) return positive ? noise % 4 : (noise % 19) - 9;
  return ((noise % 255) + (positive ? 1 : -127)) / (dtype === 'float32' ? 61 : 64);
}

export function build(recipe: Recipe, seed: number, target: Device): Tensor {
  const dense = (shape: number[]) => {
    const length = shape.reduce((count, size) => count * size, 1);
    const values =
      recipe.values?.map(Number) ??
      new Float64Array(length).map((_, at) => element(recipe, at, seed));
    return tensor(values, { shape, dtype: recipe.dtype ?? 'float32', device: target });
  };
  const { shape } = recipe;
  const last = shape.length - 1;
  const swapped = (a: number, b: number) =>
    dense(shape.with(a, shape[b]).with(b, shape[a])).transpose(a, b);

  switch (recipe.layout) {
    case 'transposed':
      return swapped(last - 1, last);
    case 'heads':
      return swapped(1, 2);
    case 'gapped':
      return dense(shape.with(last, shape[last] + 3)).slice(last, 1, -2);
    case 'expanded':
      return dense(shape.with(0, 1)).expand(shape);
    default:
      return dense(shape);
  }
}

function prepare(input: unknown, seed: number, target: Device): unknown {
  if (input === null) return undefined;
  if (input === '-Infinity' || input === 'Infinity' || input === 'NaN') return Number(input);
  if (typeof input !== 'object' || !('shape' in input)) return input;
  const recipe = input as Recipe;
  const built = build(recipe, seed, target);
  return recipe.frozen ? built : new Parameter(built);
}

function expectSummary(
  actual: Tensor | undefined,
  expected: Summary,
  target: Device,
  tolerance: number,
) {
  const { dtype, shape } = expected;
  expect([actual?.dtype, actual?.shape, actual?.device]).toEqual([dtype, shape, target]);
  if (!actual || target.type === 'meta') return;

  const values = flatten(actual);
  const sums = new Array<number>(Math.min(values.length, FOLD)).fill(0);
  let squares = 0;
  values.forEach((value, position) => {
    sums[position % FOLD] += value;
    if (Number.isFinite(value)) squares += value * value;
  });

  // Rounding errors grow with the terms of a sum, however much those cancel.
  const rtol = dtype.includes('float') ? tolerance : 0;
  const typicalSum = values.length > FOLD ? Math.sqrt(squares / FOLD) : 0;
  expectClose(sums, expected.values.map(Number), { rtol, atol: rtol * Math.max(1, typicalSum) });
}

function replay({ operation, inputs, results, gradients }: Case, calls: Calls, target: Device) {
  const prepared = inputs.map((input, position) => prepare(input, position + 1, target));
  const [self, ...rest] = prepared as [Calls, ...never[]];
  const actual = [
    calls[operation]?.(...(prepared as never[])) ?? self[operation]?.(...rest),
  ].flat();

  const dtypes = [...results, ...gradients].map(({ dtype }) => dtype);
  const tolerance = Math.max(...dtypes.map((dtype) => TOLERANCES[dtype] ?? 0));
  results.forEach((result, at) => expectSummary(actual[at], result, target, tolerance));

  const first = actual[0] as Tensor;
  expect(first.requiresGrad).toBe(gradients.length > 0);
  if (gradients.length === 0) return;
  first.backward(build({ shape: results[0].shape, dtype: first.dtype }, GRADIENT_SEED, target));
  const leaves = prepared.filter((input) => input instanceof Tensor && input.requiresGrad);
  gradients.forEach((gradient, at) => {
    expectSummary((leaves[at] as Tensor).grad, gradient, target, tolerance);
  });
}

export function readFixture(file: string): unknown {
  return JSON.parse(readFileSync(join(__dirname, '../fixtures', file), 'utf8'));
}

/** One test for each operation in a file: on each device and instruction set, and on meta. */
export function describeFixtures(title: string, file: string, calls: Calls): void {
  const cases = readFixture(file) as Case[];
  const operations = [...new Set(cases.map(({ operation }) => operation))];

  const testEach = (target: Device) => {
    test.each(operations)('%s', (operation) => {
      const failures: string[] = [];
      for (const each of cases.filter((other) => other.operation === operation)) {
        try {
          tidy(() => replay(each, calls, target));
        } catch (error) {
          failures.push(`${JSON.stringify(each.inputs)}\n${String(error)}`);
        }
      }
      if (failures.length > 0) throw new Error(failures.join('\n\n'));
    });
  };
  // With no cache, the simulator knows each tensor's bounds to the byte.
  describeEachDevice(`${title} give PyTorch's results and gradients`, testEach, {
    cacheMemory: false,
  });
  const [best, ...others] = addon().instructionSets();
  for (const name of others) {
    describe(`${title} give PyTorch's results and gradients, with the ${name} instruction set`, () => {
      beforeAll(() => addon().useInstructionSet(name));
      afterAll(() => addon().useInstructionSet(best));
      testEach(device('cpu'));
    });
  }
  describe(`${title} give PyTorch's shapes and dtypes, on meta`, () => testEach(device('meta')));
}
