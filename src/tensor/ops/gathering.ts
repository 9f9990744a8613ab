/** `gather` and `scatter`, which take an index for each element. */
import { sameShape, showShape, type Shape } from '../../core/shape';
import { asDense, denseCopy, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { filled, gather as gatherRows, reshaped, scatter as addRows, type Value } from './kernels';
import { checkIntegers, checkOperandFits, checkSameDType } from './promotion';
import { broadcastTo, checkDim, shapeError, splitAround, swapDims } from './shapes';

/** As in PyTorch, a scalar counts as a list of one. */
const sizesOf = (shape: Shape): Shape => (shape.length === 0 ? [1] : shape);
const asList = (view: View) => (view.shape.length === 0 ? view.with([1]) : view);

/** The first entries of each dimension. */
const corner = (view: View, shape: Shape) => view.with(shape, view.strides);

/** The reverse of `corner`, for a gradient: zeros fill the rest. */
function fromCorner(part: View, shape: Shape): View {
  if (sameShape(part.shape, sizesOf(shape))) return reshaped(part, shape);
  const whole = filled(part, sizesOf(shape), 0);
  if (part.numel > 0) launch('copy', [corner(whole, part.shape), part]);
  return whole.with(shape);
}

/**
 * The kernels see `[outer, size, inner]`, and move the `inner` elements of a row by one index. This
 * brings operands to that form. The last dimensions are `inner` if the index only repeats along
 * them, as an expanded one does, and the indexed dimension is swapped to just before those.
 */
class Indexer {
  private readonly shape: Shape;
  private readonly swappedTo: number;

  constructor(
    private readonly index: View,
    private readonly dim: number,
  ) {
    const { shape, strides } = index;
    const varies = (size: number, each: number) => size > 1 && strides[each] !== 0;
    this.shape = shape;
    this.swappedTo = Math.max(dim, shape.findLastIndex(varies));
  }

  gather(x: View): View {
    const rows = gatherRows(this.toRows(this.reachedPart(x)), this.indexRows());
    return asDense(this.fromRows(rows));
  }

  /** The gradient of `gather`, over the part that it reached of a dimension of that size. */
  addUp(gradient: View, size: number): View {
    return this.fromRows(addRows(this.toRows(asList(gradient)), this.indexRows(), size));
  }

  scatter(x: View, source: Value): View {
    const values =
      typeof source === 'number'
        ? broadcastTo(filled(x, [], source), this.shape)
        : corner(asList(source), this.shape);
    const result = denseCopy(x);
    const target = this.reachedPart(result);
    const rows = asDense(this.toRows(target));
    launch('scatter', [rows, this.toRows(values), this.indexRows()]);
    if (rows.storage !== result.storage) launch('copy', [target, this.fromRows(rows)]);
    return result;
  }

  private reachedPart(x: View): View {
    const list = asList(x);
    return corner(list, this.shape.with(this.dim, list.shape[this.dim]));
  }

  private toRows(view: View): View {
    const swapped = swapDims(view, this.dim, this.swappedTo);
    return reshaped(swapped, splitAround(swapped.shape, this.swappedTo));
  }

  private fromRows(rows: View): View {
    const { dim, swappedTo } = this;
    const shape = this.shape.with(dim, this.shape[swappedTo]).with(swappedTo, rows.shape[1]);
    return swapDims(rows.with(shape), dim, swappedTo);
  }

  private indexRows(): View {
    const swapped = swapDims(this.index, this.dim, this.swappedTo);
    const distinct = corner(swapped, swapped.shape.slice().fill(1, this.swappedTo + 1));
    return reshaped(distinct, splitAround(swapped.shape, this.swappedTo).slice(0, 2));
  }
}

/** Whether the index has as many dimensions as `shape`, and none larger but perhaps `except`. */
function fitsIn(index: View, shape: Shape, except?: number): boolean {
  const [sizes, limits] = [sizesOf(index.shape), sizesOf(shape)];
  const fits = (size: number, dim: number) => dim === except || size <= limits[dim];
  return sizes.length === limits.length && sizes.every(fits);
}

/** Gives the dimension, counted from 0. As in PyTorch, an empty index may have any shape. */
function checkIndex(operation: string, x: View, dim: number, index: View): number {
  const along = checkDim(operation, dim, x.shape);
  checkIntegers(operation, 'the indices', index);
  if (index.numel === 0) return along;
  if (!fitsIn(index, x.shape, along)) {
    const advice =
      'Give the index as many dimensions as the tensor, ' +
      `and no larger a size in any but dimension ${along}.`;
    throw shapeError(operation, x.shape, index.shape, advice);
  }
  if (x.numel === 0) {
    throw new RangeError(
      `${operation}: dimension ${along} of the shape ${showShape(x.shape)} is empty, so every ` +
        'index is out of range. Pass an empty index.',
    );
  }
  return along;
}

export function gather(x: View, dim: number, index: View, tape?: Tape): View {
  const along = checkIndex('gather', x, dim, index);
  const { shape } = x;
  if (index.numel === 0) {
    tape?.define(0, [], (g) => filled(g, shape, 0));
    return View.allocate(x.backend, x.dtype, index.shape);
  }
  const indexer = new Indexer(asList(index), along);
  tape?.define(0, [index], (g) => fromCorner(indexer.addUp(g, sizesOf(shape)[along]), shape));
  return indexer.gather(x).with(index.shape);
}

function checkSource(x: View, index: View, source: Value): void {
  checkOperandFits('scatter', source, x.dtype);
  if (typeof source === 'number') return;
  checkSameDType('scatter', x, source);
  if (index.numel === 0 || fitsIn(index, source.shape)) return;
  const advice = 'Give the source as many dimensions as the index, and at least its size in each.';
  throw shapeError('scatter', index.shape, source.shape, advice);
}

export function scatter(x: View, dim: number, index: View, source: Value, tape?: Tape): View {
  const along = checkIndex('scatter', x, dim, index);
  checkSource(x, index, source);
  const sourceShape = typeof source === 'number' ? [] : source.shape;
  if (index.numel === 0) {
    tape?.define(0, [], (g) => g);
    tape?.define(2, [], (g) => filled(g, sourceShape, 0));
    return denseCopy(x);
  }
  const indexer = new Indexer(asList(index), along);
  tape?.define(0, [index], (g) => indexer.scatter(g, 0));
  tape?.define(2, [index], (g) => fromCorner(indexer.gather(g), sourceShape));
  return indexer.scatter(x, source);
}
