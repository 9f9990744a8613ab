/** Operations that pick rows out of a tensor, or join several. */
import { checkShape, sameShape, showShape } from '../../core/shape';
import { launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { gather, reshaped, scatter } from './kernels';
import { checkIntegers, promoteDTypes } from './promotion';
import { broadcastTo, checkDim, narrow, shapeError, splitAround } from './shapes';

/** The entries of one dimension at some indices, flattened to [before, indices, after]. */
function selectAlong(x: View, dim: number, indices: View, tape: Tape | undefined): View {
  const { shape } = x;
  const [outer, size, inner] = splitAround(shape, dim);
  const count = indices.numel;
  const index = broadcastTo(reshaped(indices, [count]), [outer, count]);
  tape?.define(0, [index], (g) =>
    scatter(reshaped(g, [outer, count, inner]), index, size).with(shape),
  );
  return gather(reshaped(x, [outer, size, inner]), index);
}

export function indexSelect(x: View, dim: number, index: View, tape?: Tape): View {
  const along = checkDim('indexSelect', dim, x.shape);
  checkIntegers('indexSelect', 'the indices', index);
  if (index.shape.length > 1) {
    throw new RangeError(
      `indexSelect: the indices into ${showShape(x.shape)} must be a list, but have the shape ` +
        `${showShape(index.shape)}. Flatten them with reshape([-1]).`,
    );
  }
  if (x.shape.length > 0)
    return selectAlong(x, along, index, tape).with(x.shape.with(along, index.numel));

  if (index.numel !== 1) {
    throw shapeError('indexSelect', x.shape, index.shape, 'Give a scalar exactly one index.');
  }
  return selectAlong(x, along, index, tape).with([]);
}

/** The rows of `table` at indices of any shape. */
export function embedding(table: View, indices: View, tape?: Tape): View {
  checkIntegers('Embedding', 'the indices', indices);
  if (table.shape.length !== 2) {
    throw new RangeError(
      `Embedding: the weight has the shape ${showShape(table.shape)}. Give it two dimensions.`,
    );
  }
  const shape = checkShape('Embedding', indices.shape.concat(table.shape[1]));
  return selectAlong(table, 0, indices, tape).with(shape);
}

/** As in PyTorch, a tensor of shape [0] joins any other, so that a cache can start from one. */
function isPlaceholder({ shape }: View): boolean {
  return shape.length === 1 && shape[0] === 0;
}

export function cat(parts: readonly View[], dim: number, tape?: Tape): View {
  if (parts.some((part) => part.shape.length === 0)) {
    throw new RangeError('cat: a scalar has no dimension to join along. Use unsqueeze(0) first.');
  }
  const reference = parts.find((part) => !isPlaceholder(part)) ?? parts[0];
  const along = checkDim('cat', dim, reference.shape);

  let { dtype } = reference;
  let total = 0;
  for (const part of parts) {
    if (part.dtype !== dtype) dtype = promoteDTypes('cat', dtype, part.dtype);
    if (isPlaceholder(part)) continue;
    if (!sameShape(part.shape, reference.shape.with(along, part.shape[along]))) {
      const advice = `They may differ only in dimension ${along}.`;
      throw shapeError('cat', reference.shape, part.shape, advice);
    }
    total += part.shape[along];
  }

  const result = View.allocate(reference.backend, dtype, reference.shape.with(along, total));
  let filledUpTo = 0;
  for (const [position, part] of parts.entries()) {
    if (isPlaceholder(part)) {
      tape?.define(position, [], (g) => g.with([0]));
      continue;
    }
    const start = filledUpTo;
    const length = part.shape[along];
    launch('copy', [narrow(result, along, start, length), part]);
    tape?.define(position, [], (g) => narrow(g, along, start, length));
    filledUpTo += length;
  }
  return result;
}

export function stack(parts: readonly View[], dim: number, tape?: Tape): View {
  const { backend, shape } = parts[0];
  const along = checkDim('stack', dim, shape, shape.length + 1);

  let { dtype } = parts[0];
  for (const part of parts) {
    if (part.dtype !== dtype) dtype = promoteDTypes('stack', dtype, part.dtype);
    if (sameShape(part.shape, shape)) continue;
    const advice = 'Give them all one shape, or join them with cat().';
    throw shapeError('stack', shape, part.shape, advice);
  }

  const entry = (whole: View, position: number) =>
    narrow(whole, along, position, 1).with(shape, whole.strides.toSpliced(along, 1));
  const stackedShape = checkShape('stack', shape.toSpliced(along, 0, parts.length));
  const result = View.allocate(backend, dtype, stackedShape);
  for (const [position, part] of parts.entries()) {
    launch('copy', [entry(result, position), part]);
    tape?.define(position, [], (g) => entry(g, position));
  }
  return result;
}
