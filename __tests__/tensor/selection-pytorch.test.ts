import { cat, stack, type SortOptions, type Tensor, type TopkOptions } from 'module-device';
import { describeFixtures } from '../support/fixtures';

describeFixtures('sorting, picking, padding and joining', 'selection.json', {
  sort: (x: Tensor, dim?: number, options?: SortOptions) => Object.values(x.sort(dim, options)),
  topk: (x: Tensor, k: number, dim?: number, options?: TopkOptions) =>
    Object.values(x.topk(k, dim, options)),
  stack: (dim: number, ...parts: Tensor[]) => stack(parts, dim),
  split: (x: Tensor, size: number, dim?: number) => {
    const pieces = x.split(size, dim);
    return [cat(pieces.toSpliced(1, 1).reverse(), dim), ...pieces];
  },
});
