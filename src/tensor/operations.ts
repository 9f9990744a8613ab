/** The operations of a tensor. Each names its operands and leaves the work to a file in ops/. */
import { checkArity } from '../core/arguments';
import type { Shape } from '../core/shape';
import type { View } from '../runtime/view';
import type { Differentiable } from './autograd/differentiable';
import { ElementwiseOperations } from './elementwise-operations';
import { operate } from './operate';
import { gather, scatter } from './ops/gathering';
import { indexSelect } from './ops/indexing';
import { triangle } from './ops/masking';
import { matmul } from './ops/matmul';
import { pad } from './ops/padding';
import { cumsum, reduction } from './ops/reductions';
import type { Dims, ReduceOptions, ReductionName } from './ops/reductions';
import { multinomial, type MultinomialOptions } from './ops/sampling';
import { softmax } from './ops/softmax';
import { sortIndices, topkIndices, type SortOptions, type TopkOptions } from './ops/sorting';
import * as views from './ops/views';
import { split } from './split';
import type { Tensor } from './tensor';

/** What `sort` and `topk` give. */
export interface ValuesAndIndices {
  readonly values: Tensor;
  /** Where each value was along the dimension, as int64. */
  readonly indices: Tensor;
}

function runReduction(
  name: ReductionName,
  x: Differentiable,
  dim: Dims,
  options: ReduceOptions | undefined,
  args: IArguments,
): Tensor {
  checkArity(name, args, 2);
  return operate(name, [x], ([view], tape) => reduction(name, view, dim, options, tape));
}

function runSort(
  name: string,
  x: Differentiable,
  dim: number,
  indicesOf: (view: View) => View,
): ValuesAndIndices {
  const indices = operate(name, [x], ([view]) => indicesOf(view));
  try {
    const values = operate(name, [x], ([view], tape) => gather(view, dim, indices.view, tape));
    return { values, indices };
  } catch (error) {
    indices.dispose();
    throw error;
  }
}

/**
 * The operations of a `Tensor`. Each returns a new handle and never moves data between devices.
 * Operands broadcast, and a negative dimension counts from the end.
 */
export abstract class TensorOperations extends ElementwiseOperations {
  /** The matrix product, over any leading batch dimensions. Both must have one dtype. */
  matmul(other: Tensor): Tensor {
    checkArity('matmul', arguments, 1);
    return operate('matmul', [this, other], ([a, b], tape) => matmul(a, b, tape));
  }

  /** Exponentials that sum to 1 along a dimension, the last unless told. */
  softmax(dim = -1): Tensor {
    checkArity('softmax', arguments, 1);
    return operate('softmax', [this], ([x], tape) => softmax('softmax', x, dim, tape));
  }

  /** The logarithm of `softmax`, without its loss of precision. */
  logSoftmax(dim = -1): Tensor {
    checkArity('logSoftmax', arguments, 1);
    return operate('logSoftmax', [this], ([x], tape) => softmax('logSoftmax', x, dim, tape));
  }

  /** The sum along one or more dimensions, or of all elements. Integers and bool sum as int64. */
  sum(dim?: number | readonly number[], options?: ReduceOptions): Tensor {
    return runReduction('sum', this, dim, options, arguments);
  }

  /** The mean along one or more dimensions, or of all elements. */
  mean(dim?: number | readonly number[], options?: ReduceOptions): Tensor {
    return runReduction('mean', this, dim, options, arguments);
  }

  /** The largest value along a dimension, or of all elements. NaN wins. */
  max(dim?: number, options?: ReduceOptions): Tensor {
    return runReduction('max', this, dim, options, arguments);
  }

  /** The position of the first `max`, as int64. With no dimension, it counts in row-major order. */
  argmax(dim?: number, options?: ReduceOptions): Tensor {
    return runReduction('argmax', this, dim, options, arguments);
  }

  /** The smallest value along a dimension, or of all elements. NaN wins. */
  min(dim?: number, options?: ReduceOptions): Tensor {
    return runReduction('min', this, dim, options, arguments);
  }

  /** The position of the first `min`, as int64. With no dimension, it counts in row-major order. */
  argmin(dim?: number, options?: ReduceOptions): Tensor {
    return runReduction('argmin', this, dim, options, arguments);
  }

  /** The running sums along a dimension. Integers and bool sum as int64. */
  cumsum(dim: number): Tensor {
    checkArity('cumsum', arguments, 1);
    return operate('cumsum', [this], ([x], tape) => cumsum(x, dim, tape));
  }

  /** Sorts along a dimension, the last unless told. Equals keep their order, and NaN is largest. */
  sort(dim = -1, options?: SortOptions): ValuesAndIndices {
    checkArity('sort', arguments, 2);
    return runSort('sort', this, dim, (x) => sortIndices(x, dim, options));
  }

  /** The first `k` of a descending `sort`, without the cost of sorting the rest. */
  topk(k: number, dim = -1, options?: TopkOptions): ValuesAndIndices {
    checkArity('topk', arguments, 3);
    return runSort('topk', this, dim, (x) => topkIndices(x, k, dim, options));
  }

  /**
   * Draws `count` different indices, as int64, from each row of weights, which need not sum to 1.
   * It follows `manualSeed`, and never draws an index whose weight is 0.
   */
  multinomial(count: number, options?: MultinomialOptions): Tensor {
    checkArity('multinomial', arguments, 2);
    return operate('multinomial', [this], ([x]) => multinomial(x, count, options));
  }

  /** The same elements in another shape, in which one size may be -1. A view if it can be. */
  reshape(shape: Shape): Tensor {
    checkArity('reshape', arguments, 1);
    return operate('reshape', [this], ([x], tape) => views.reshape(x, shape, tape));
  }

  /** A view with two dimensions exchanged. */
  transpose(a: number, b: number): Tensor {
    checkArity('transpose', arguments, 2);
    return operate('transpose', [this], ([x], tape) => views.transpose(x, a, b, tape));
  }

  /** A view with its dimensions in another order. */
  permute(dims: readonly number[]): Tensor {
    checkArity('permute', arguments, 1);
    return operate('permute', [this], ([x], tape) => views.permute(x, dims, tape));
  }

  /** A view of every `step`th entry from `start` up to `end`, which count as in `Array.slice`. */
  slice(dim: number, start = 0, end = Infinity, step?: number): Tensor {
    checkArity('slice', arguments, 4);
    const range = { start, end, step: step ?? 1 };
    return operate('slice', [this], ([x], tape) => views.slice(x, dim, range, tape));
  }

  /** Views of `size` entries each, of which the last may have fewer, or of each of some sizes. */
  split(size: number | readonly number[], dim = 0): Tensor[] {
    checkArity('split', arguments, 2);
    return split(this, size, dim);
  }

  /** A view with a new dimension of size 1. */
  unsqueeze(dim: number): Tensor {
    checkArity('unsqueeze', arguments, 1);
    return operate('unsqueeze', [this], ([x], tape) => views.unsqueeze(x, dim, tape));
  }

  /** A view without the dimensions of size 1, or only without `dim` if it is one. */
  squeeze(dim?: number): Tensor {
    checkArity('squeeze', arguments, 1);
    return operate('squeeze', [this], ([x], tape) => views.squeeze(x, dim, tape));
  }

  /** A view that repeats dimensions of size 1 without copying. A size of -1 stays as it is. */
  expand(shape: Shape): Tensor {
    checkArity('expand', arguments, 1);
    return operate('expand', [this], ([x], tape) => views.expand(x, shape, tape));
  }

  /** The elements in row-major order, copied only if they are not so already. */
  contiguous(): Tensor {
    checkArity('contiguous', arguments, 0);
    return operate('contiguous', [this], ([x], tape) => views.contiguous(x, tape));
  }

  /** A copy in storage of its own. */
  clone(): Tensor {
    checkArity('clone', arguments, 0);
    return operate('clone', [this], ([x], tape) => views.clone(x, tape));
  }

  /** A copy of the entries of a dimension at a list of int32 or int64 indices. */
  indexSelect(dim: number, index: Tensor): Tensor {
    checkArity('indexSelect', arguments, 2);
    return operate('indexSelect', [this, index], ([x, list], tape) =>
      indexSelect(x, dim, list, tape),
    );
  }

  /** An element for each index, which stands for its position along `dim`. */
  gather(dim: number, index: Tensor): Tensor {
    checkArity('gather', arguments, 2);
    return operate('gather', [this, index], ([x, at], tape) => gather(x, dim, at, tape));
  }

  /** A copy with the elements of `source`, or one number, at the places that `gather` would read. */
  scatter(dim: number, index: Tensor, source: Tensor | number): Tensor {
    checkArity('scatter', arguments, 3);
    return operate(
      'scatter',
      [this, index, source],
      ([x, at, values], tape) => scatter(x, dim, at, values, tape),
      2,
    );
  }

  /** A copy of each matrix with zeros above a diagonal: the main one, or that many to its right. */
  tril(diagonal = 0): Tensor {
    checkArity('tril', arguments, 1);
    return operate('tril', [this], ([x], tape) => triangle('tril', x, diagonal, tape));
  }

  /** A copy of each matrix with zeros below a diagonal: the main one, or that many to its right. */
  triu(diagonal = 0): Tensor {
    checkArity('triu', arguments, 1);
    return operate('triu', [this], ([x], tape) => triangle('triu', x, diagonal, tape));
  }

  /**
   * A copy with `value` around it. The amounts go before and after the last dimension, then the one
   * before that, and so on. A negative amount crops.
   */
  pad(amounts: readonly number[], value = 0): Tensor {
    checkArity('pad', arguments, 2);
    return operate('pad', [this], ([x], tape) => pad(x, amounts, value, tape));
  }
}
