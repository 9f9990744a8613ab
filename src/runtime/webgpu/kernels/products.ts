/** Matrix products, with a right operand that has any strides or is packed. */
import { isFloat } from '../../../core/dtype';
import { numelOf } from '../../../core/shape';
import type { View } from '../../view';
import type { ComputeQueue, Kernel } from '../compute';
import { BLOCK_VALUES, blockBytes } from './packed';
import { checkCount, ELEMENT_WORK, queuePass, totalOf, valuesOf } from './pass';

/** As in shaders/matmul/tiled.wgsl. `termWork` is that of one term of one result's sum. */
const TILED = { file: 'matmul/tiled', groupSize: 64, rows: 64, columns: 64, termWork: 1 };

/** As in shaders/matmul/rows.wgsl. */
const BY_ROWS = {
  file: 'matmul/rows',
  groupSize: 128,
  rows: 1,
  columns: 8,
  termWork: ELEMENT_WORK,
};

/** With no more rows than this, most of a tile would be wasted. */
const FEW_ROWS = 4;

/** A longer sum takes several passes: lavapipe silently ends a thread's loops after 65,535 turns. */
const LONGEST_SUM = 16_384;

interface RightOperand {
  readonly words: Readonly<Record<string, string>>;
  readonly scalars?: Readonly<Record<string, number>>;
  /** The part that these terms of the sum need. */
  terms(first: number, count: number): View;
}

function narrow(view: View, dim: number, first: number, count: number): View {
  const offset = view.offset + first * (view.strides.at(dim) ?? 0);
  return view.with(view.shape.with(dim, count), view.strides, offset);
}

function transpose(view: View): View {
  const swapped = (sizes: readonly number[]) => [
    ...sizes.slice(0, -2),
    ...sizes.slice(-2).reverse(),
  ];
  return view.with(swapped(view.shape), swapped(view.strides));
}

/** A bias, repeated for every row of the result. */
function asAddend(bias: View | undefined, { shape }: View): View | undefined {
  return bias?.with(shape, shape.map(() => 0).with(-1, 1));
}

function multiply(queue: ComputeQueue, out: View, a: View, b: RightOperand, bias?: View): void {
  if (out.numel === 0) return;
  const batch = out.shape.slice(0, -2);
  const [m, n] = out.shape.slice(-2);
  const depth = a.shape[a.shape.length - 1];

  const shader = m > FEW_ROWS && isFloat(a.dtype) ? TILED : BY_ROWS;
  const { file, groupSize, rows, columns, termWork } = shader;
  const groups = numelOf(batch) * Math.ceil(m / rows) * Math.ceil(n / columns);
  const words = { values: valuesOf(a.dtype), ...b.words };
  const addTerms = (result: View, addend: View | undefined, first: number, k: number) => {
    const operands = { out: result, a: narrow(a, -1, first, k), b: b.terms(first, k), addend };
    const groupWork = rows * columns * Math.max(k, 1) * termWork;
    const groupsAtOnce = Math.ceil(queue.mostWork / groupWork);
    for (let firstGroup = 0; firstGroup < groups; firstGroup += groupsAtOnce) {
      const count = Math.min(groupsAtOnce, groups - firstGroup);
      const scalars = { m, n, k, firstGroup, endGroup: firstGroup + count, ...b.scalars };
      const size = { groupSize, threads: count * groupSize, work: count * groupWork };
      queuePass(queue, { file, words, operands, batch, scalars, ...size });
    }
  };

  const totals = depth > LONGEST_SUM ? queue.scratch(totalOf(a.dtype), out.shape) : out;
  let first = 0;
  for (; depth - first > LONGEST_SUM; first += LONGEST_SUM) {
    addTerms(totals, first === 0 ? bias : totals, first, LONGEST_SUM);
  }
  addTerms(out, first === 0 ? bias : totals, first, depth - first);
}

function strided(b: View): RightOperand {
  return {
    words: { weights: 'matmul/strided' },
    terms: (first, count) => narrow(b, -2, first, count),
  };
}

export const matmul: Kernel<'matmul'> = (queue, [out, a, b, bias]) => {
  const [m, n] = out.shape.slice(-2);
  const addend = asAddend(bias, out);
  if (n <= FEW_ROWS && n < m) {
    // The transpose of this product has few rows.
    multiply(
      queue,
      transpose(out),
      transpose(b),
      strided(transpose(a)),
      addend && transpose(addend),
    );
  } else {
    multiply(queue, out, a, strided(b), addend);
  }
};

export const quantizedMatmul: Kernel<'quantizedMatmul'> = (queue, operands, [bits]) => {
  const [out, a, weight, bias] = operands;
  const bytesOf = (values: number) => (values / BLOCK_VALUES) * blockBytes(bits);
  const packed: RightOperand = {
    words: { weights: 'packed/weights', bits: `${bits}` },
    scalars: { rowBlocks: a.shape[1] / BLOCK_VALUES },
    terms: (first, count) => narrow(weight, 1, bytesOf(first), bytesOf(count)),
  };
  checkCount(weight.shape[0] * a.shape[1]);
  multiply(queue, out, a, packed, asAddend(bias, out));
};
