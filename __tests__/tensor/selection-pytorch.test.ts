import {
  cat,
  stack,
  type SortOptions,
  type Tensor,
  type TopkOptions,
  type ValuesAndIndices,
} from 'module-device';
import { describeFixtures } from '../support/fixtures';

const both = ({ values, indices }: ValuesAndIndices) => [values, indices];

describeFixtures('sorting, picking, padding and joining', 'selection.json', {
  sort: (x: Tensor, dim?: number, options?: SortOptions) => both(x.sort(dim, options)),
  topk: (x: Tensor, k: number, dim?: number, options?: TopkOptions) =>
    both(x.topk(k, dim, options)),
  stack: (dim: number, ...parts: Tensor[]) => stack(parts, dim),
  split: (x: Tensor, size: number, dim?: number) => {
    const pieces = x.split(size, dim);
    return [cat(pieces.toSpliced(1, 1).reverse(), dim), ...pieces];
  },
});
