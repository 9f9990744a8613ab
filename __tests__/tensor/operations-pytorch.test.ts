import { cat, crossEntropy, mseLoss, where, type Tensor } from 'module-device';
import { describeFixtures } from '../support/fixtures';

describeFixtures('operations', 'operations.json', {
  where,
  crossEntropy,
  mseLoss,
  cat: (dim: number, ...parts: Tensor[]) => cat(parts, dim),
  attention: (query: Tensor, key: Tensor, value: Tensor, mask: Tensor) => {
    const scores = query.matmul(key.transpose(-2, -1)).div(3).maskedFill(mask, -Infinity);
    return scores.softmax(-1).matmul(value).transpose(1, 2).reshape([query.shape[0], -1]);
  },
});
