/**
 * The CPU kernels on every instruction set that this machine has, against double precision. The
 * sizes cross the edges of vectors, tiles and blocks, and are large enough to be shared by threads.
 */
import {
  AdamW,
  LayerNorm,
  Linear,
  manualSeed,
  Parameter,
  rand,
  randn,
  setNumThreads,
  SGD,
  tensor,
  tidy,
  where,
  type DType,
  type Shape,
  type Tensor,
} from 'module-device';
import { addon } from '../../src/native/addon';
import { expectClose, flatten } from '../support/close';

const instructionSets = addon().instructionSets();
const defaultThreads = addon().threadCount();

const FLOATS: [DType, number][] = [
  ['float32', 2e-6],
  ['float16', 1e-3],
  ['bfloat16', 8e-3],
];

const floatsOf = (x: Tensor) => x.to('float32').toTypedArray() as Float32Array;
const bytesOf = (x: Tensor) => Buffer.from(x.toTypedArray().buffer);
const total = (values: number[]) => values.reduce((sum, value) => sum + value, 0);
const rowsOf = (x: Tensor) => x.toArray() as number[][];

/** A matrix whose rows are contiguous, or its columns, or neither. */
const LAYOUTS: ((shape: Shape, dtype: DType) => Tensor)[] = [
  (shape, dtype) => randn(shape, { dtype }),
  (shape, dtype) => randn(shape.toReversed(), { dtype }).transpose(0, 1),
  (shape, dtype) =>
    randn([...shape, 2], { dtype })
      .slice(2, 1, 2)
      .squeeze(2),
];

/** Rows, depth and columns. */
const PRODUCTS = [
  [1, 67, 131],
  [3, 4101, 21],
  [2, 517, 261],
  [4, 9, 4115],
  [37, 70, 1],
  [5, 2051, 19],
  [17, 33, 1001],
  [63, 19, 75],
  [23, 70, 133],
  [7, 95, 200],
  [67, 517, 35],
  [487, 21, 49],
  [70, 131, 1043],
];

/** Checks the corners of a product, and a spread of the elements between them. */
function expectProduct(product: Tensor, a: Tensor, b: Tensor, rtol: number, bias?: Tensor): void {
  const [[rows, depth], [, columns]] = [a.shape, b.shape];
  const [actual, left, right] = [product, a, b].map(floatsOf);
  const start = bias ? floatsOf(bias) : new Float32Array(columns);
  const count = rows * columns;
  const spread = Array.from({ length: 100 }, (_, index) => (index * 7919) % count);
  const places = [...spread, columns - 1, count - columns, count - 1];
  const expected = places.map((place) => {
    const [row, column] = [Math.floor(place / columns), place % columns];
    let sum = start[column];
    for (let k = 0; k < depth; k++) sum += left[row * depth + k] * right[k * columns + column];
    return sum;
  });
  expectClose(
    places.map((place) => actual[place]),
    expected,
    { rtol, atol: 2e-7 * depth + 1e-6 },
  );
}

/** By its series, which double precision sums well enough within these bounds. */
function normalCdf(x: number): number {
  if (Math.abs(x) > 7) return x > 0 ? 1 : 0;
  let [term, sum] = [x, x];
  for (let n = 3; n < 300; n += 2) sum += term *= (x * x) / n;
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

/** One launch of each kind that is divided among threads. */
function largeResults(): Buffer[] {
  manualSeed(7);
  const x = randn([301, 530]);
  const results = [
    x.gelu(),
    x.add(x.slice(0, 0, 1)),
    x.softmax(1),
    x.sum(),
    x.sum(0),
    x.argmax(),
    x.to('float16'),
    x.transpose(0, 1).contiguous(),
    where(x.gt(0), x, 1),
    new LayerNorm(530).forward(x),
    x.indexSelect(0, rand([200]).mul(300).to('int32')),
    ...[1, 3, 16, 40, 301].flatMap((rows) => [
      x.slice(0, 0, rows).matmul(randn([530, 270])),
      new Linear(530, 270).forward(x.slice(0, 0, rows)),
    ]),
    x.reshape([7, 43, 530]).matmul(randn([7, 530, 20])),
  ];
  return results.map(bytesOf);
}

/** The positions at which two lists of results differ. */
function differences(actual: Buffer[], expected: Buffer[]): number[] {
  return [...expected.keys()].filter((index) => !actual[index].equals(expected[index]));
}

afterEach(() => {
  addon().useInstructionSet(instructionSets[0]);
  setNumThreads(defaultThreads);
});

test('the portable instruction set is always there, and an unknown one is refused', () => {
  expect(instructionSets.at(-1)).toBe('portable');
  expect(() => addon().useInstructionSet('mmx')).toThrow(/no instruction set named 'mmx'/);
});

describe.each(instructionSets)('With the %s instruction set', (name) => {
  beforeEach(() => {
    addon().useInstructionSet(name);
    setNumThreads(3);
    manualSeed(1);
  });

  test.each(FLOATS)('matmul in %s is right for every layout', (dtype, rtol) => {
    for (const [index, [rows, depth, columns]] of PRODUCTS.entries()) {
      tidy(() => {
        for (const [turn, layout] of LAYOUTS.entries()) {
          const a = LAYOUTS[(index + turn) % LAYOUTS.length]([rows, depth], dtype);
          const b = layout([depth, columns], dtype);
          expectProduct(a.matmul(b), a, b, rtol);
        }
        const layer = new Linear(depth, columns, { dtype });
        const x = randn([rows, depth], { dtype });
        expectProduct(layer.forward(x), x, layer.weight.transpose(0, 1), rtol, layer.bias);
      });
    }
  });

  test.each([
    [5, 1],
    [1, 5],
    [9, 19],
  ])('a batch of %i by %i results pairs its matrices', (rows, columns) => {
    const a = randn([rows, 3, 11]).transpose(0, 1);
    const b = randn([columns, 3, 11]).permute([1, 2, 0]);
    const product = a.matmul(b);
    for (const at of [0, 1, 2]) {
      const [actual, left, right] = [product, a, b].map((x) => x.slice(0, at, at + 1).squeeze(0));
      expectProduct(actual, left, right, 2e-6);
    }
  });

  const sweep = Array.from({ length: 1601 }, (_, index) => Math.sinh((index - 800) / 160));
  const inputs = [...sweep, 1e-20, 1e-42, -0, 88.7, 88.8, -200, Infinity, -Infinity, NaN];
  const relative = { rtol: 1e-6, atol: 1e-44 };
  test.each([
    ['exp', Math.exp, relative],
    ['log', Math.log, relative],
    ['tanh', Math.tanh, relative],
    ['sqrt', Math.sqrt, relative],
    ['sin', Math.sin, relative],
    ['sigmoid', (x: number) => 1 / (1 + Math.exp(-x)), relative],
    ['gelu', (x: number) => x * normalCdf(x), { rtol: 1e-6, atol: 1e-6 }],
  ] as const)('%s is within a millionth', (operation, exact, tolerance) => {
    const expected = inputs.map((x) => Math.fround(exact(Math.fround(x))));
    expectClose(tensor(inputs)[operation](), expected, tolerance);
  });

  test('comparisons and where follow broadcast and strided operands', () => {
    const [x, limits] = [randn([77, 3]).transpose(0, 1), randn([3, 1])];
    const bounds = flatten(limits);
    const expected = rowsOf(x).map((row, at) => row.map((value) => Math.min(value, bounds[at])));
    expect(rowsOf(where(x.lt(limits), x, limits))).toEqual(expected);
  });

  test('a transposing copy moves every element', () => {
    const x = randn([37, 83]);
    const rows = rowsOf(x);
    const expected = rows[0].map((_, column) => rows.map((row) => row[column]));
    expect(rowsOf(x.transpose(0, 1).contiguous())).toEqual(expected);
  });

  test.each([1, 15, 16, 67, 1100])('rows of %i are normalised and reduced', (columns) => {
    const x = randn([5, columns]).mul(3);
    const rows = rowsOf(x);
    const logs = rows.flatMap((row) => {
      const logTotal = Math.log(total(row.map(Math.exp)));
      return row.map((value) => value - logTotal);
    });
    const normalised = rows.map((row) => {
      const mean = total(row) / columns;
      const deviation = Math.sqrt(total(row.map((value) => (value - mean) ** 2)) / columns + 1e-5);
      return row.map((value) => (value - mean) / deviation);
    });
    expectClose(x.logSoftmax(1), logs);
    expectClose(x.softmax(1), logs.map(Math.exp), { atol: 0 });
    expectClose(new LayerNorm(columns).forward(x), normalised);
    expectClose(x.sum(1), rows.map(total), { atol: 1e-4 });
    expect(flatten(x.argmax(1))).toEqual(rows.map((row) => row.indexOf(Math.max(...row))));
  });

  test('a long sum does not drift, and argmax finds the first NaN however far along', () => {
    const values = new Float32Array(1_000_003).fill(0.1);
    expectClose(tensor(values).sum(), values.length * values[0], { rtol: 1e-6 });
    values[70_000] = Infinity;
    values[900_001] = values[999_999] = NaN;
    expect(tensor(values).argmax().item()).toBe(900_001);
  });

  test('the optimizers step every element', () => {
    const start = randn([4133]);
    const stepped = (make: (parameters: Parameter[]) => SGD | AdamW) => {
      const parameter = new Parameter(start.clone());
      parameter.mul(start).sum().backward();
      make([parameter]).step();
      return parameter;
    };
    const values = flatten(start);
    expectClose(
      stepped((parameters) => new SGD(parameters, { lr: 0.1, momentum: 0.9 })),
      values.map((value) => 0.9 * value),
    );
    expectClose(
      stepped((parameters) => new AdamW(parameters, { lr: 0.1 })),
      values.map((value) => 0.999 * value - (0.1 * value) / (Math.abs(value) + 1e-8)),
    );
  });

  test('random numbers and casts have the same bits as on the portable set', () => {
    const draw = () => {
      manualSeed(5);
      const wide = randn([9001]).div(rand([9001]).pow(2));
      const halves = [wide.to('float16'), wide.to('bfloat16'), rand([9001], { dtype: 'float16' })];
      return [wide, ...halves].map(bytesOf);
    };
    const actual = draw();
    addon().useInstructionSet('portable');
    expect(differences(actual, draw())).toEqual([]);
  });

  test('results have the same bits on any number of threads', () => {
    setNumThreads(1);
    const expected = tidy(largeResults);
    for (const threads of [2, 7]) {
      setNumThreads(threads);
      expect(differences(tidy(largeResults), expected)).toEqual([]);
    }
  });
});
