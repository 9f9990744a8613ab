/** Choosing and copying the rows of a batch. */
import { numelOf } from '../core/shape';
import { hostBackend } from '../runtime/backend';
import { denseCopy, launch } from '../runtime/launch';
import { drawRandom, randomState, setRandomState } from '../runtime/random';
import { withTemporaries } from '../runtime/scope';
import { View } from '../runtime/view';
import { viewOfData } from '../tensor/host-data';
import { gather } from '../tensor/ops/kernels';
import { narrow, viewAs } from '../tensor/ops/shapes';
import { readElements } from '../tensor/read';

/** The worth of the last bit of a uniform float32 draw. */
const DRAW_RESOLUTION = 2 ** -24;

/** The numbers below `count` in a random order. It takes one draw of the stream, on the CPU. */
export function shuffledOrder(count: number): Int32Array {
  const draws = withTemporaries(() =>
    readElements('DataLoader', drawRandom('uniform', hostBackend, 'float32', [count, 2])),
  ) as Float32Array;

  const order = new Int32Array(count);
  for (let row = 0; row < count; row++) {
    // One float32 alone could not choose evenly among millions of places.
    const fraction = draws[2 * row] + draws[2 * row + 1] * DRAW_RESOLUTION;
    const place = Math.floor(fraction * (row + 1));
    order[row] = order[place];
    order[place] = row;
  }
  return order;
}

/** As `shuffledOrder`, from these two numbers alone. The program's random stream is left as it is. */
export function seededOrder(count: number, seed: number, epoch: number): Int32Array {
  const state = randomState();
  setRandomState({ seed, draws: epoch });
  try {
    return shuffledOrder(count);
  } finally {
    setRandomState(state);
  }
}

export function plainOrder(count: number): Int32Array {
  return Int32Array.from({ length: count }, (_, row) => row);
}

function pickRows(source: View, indices: Int32Array): View {
  const [size, ...rowShape] = source.shape;
  const shape = [indices.length, ...rowShape];
  const table = viewAs(source, [1, size, numelOf(rowShape)]);
  if (table) {
    const index = viewOfData(indices, source.backend, { shape: [1, indices.length] });
    return gather(table, index).with(shape);
  }

  // Rows that were permuted cannot be flattened without copying the whole data set.
  const rows = View.allocate(source.backend, source.dtype, shape);
  indices.forEach((index, row) => {
    launch('copy', [narrow(rows, 0, row, 1), narrow(source, 0, index, 1)]);
  });
  return rows;
}

/**
 * A dense copy of `count` rows from `start` on, in `order` if there is one. Call it inside
 * `withTemporaries`.
 */
export function copyRows(source: View, start: number, count: number, order?: Int32Array): View {
  return order
    ? pickRows(source, order.subarray(start, start + count))
    : denseCopy(narrow(source, 0, start, count));
}
