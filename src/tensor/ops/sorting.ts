/** The indices that `sort` and `topk` give. Their values are then gathered, with that gradient. */
import { checkBoolean, checkInteger, checkOptions } from '../../core/checks';
import { showShape } from '../../core/shape';
import { asDense, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import { checkComputes } from './promotion';
import { checkDim, splitAround, swapDims } from './shapes';

/** The options of `sort`. */
export interface SortOptions {
  /** Whether the largest comes first. */
  descending?: boolean;
  /** PyTorch's option. Either way, equal elements keep their order. */
  stable?: boolean;
}

/** The options of `topk`. */
export interface TopkOptions {
  /** `false` gives the smallest elements, the smallest first. */
  largest?: boolean;
  /** PyTorch's option. Either way, the result is sorted. */
  sorted?: boolean;
}

/** Where the first `count` elements along a dimension would come from if it were sorted. */
export function argsort(x: View, dim: number, count: number, descending: boolean): View {
  // The kernel works along dense rows, so the dimension is swapped to the end and back.
  const last = Math.max(x.shape.length - 1, 0);
  const input = asDense(swapDims(x, dim, last));
  const [rows, columns] = splitAround(input.shape, last);
  const indices = View.allocate(x.backend, 'int64', [rows, count]);
  launch('argsort', [indices, input.with([rows, columns])], [Number(descending)]);
  const shape = x.shape.length === 0 ? [] : input.shape.with(last, count);
  return asDense(swapDims(indices.with(shape), dim, last));
}

export function sortIndices(x: View, dim: number, options: SortOptions | undefined): View {
  checkComputes('sort', x.dtype);
  const along = checkDim('sort', dim, x.shape);
  checkOptions('sort', options, ['descending', 'stable']);
  checkBoolean('sort', 'stable', options?.stable ?? true);
  const descending = checkBoolean('sort', 'descending', options?.descending ?? false);
  return argsort(x, along, x.shape.at(along) ?? 1, descending);
}

export function topkIndices(
  x: View,
  k: number,
  dim: number,
  options: TopkOptions | undefined,
): View {
  checkComputes('topk', x.dtype);
  const count = Math.abs(checkInteger('topk', 'k', k, 0));
  const along = checkDim('topk', dim, x.shape);
  checkOptions('topk', options, ['largest', 'sorted']);
  checkBoolean('topk', 'sorted', options?.sorted ?? true);
  const largest = checkBoolean('topk', 'largest', options?.largest ?? true);

  const size = x.shape.at(along) ?? 1;
  if (count > size) {
    throw new RangeError(
      `topk: k is ${count}, but dimension ${along} of the shape ${showShape(x.shape)} has only ` +
        `${size}. Use a k of at most ${size}.`,
    );
  }
  // A scalar has no dimension to shorten, so as in PyTorch a k of 0 gives it whole.
  return argsort(x, along, x.shape.length === 0 ? 1 : count, largest);
}
