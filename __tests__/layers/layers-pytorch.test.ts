import { BatchNorm1d, Embedding, LayerNorm, Linear } from 'module-device';
import type { LayerNormOptions, Parameter, Tensor } from 'module-device';
import { describeFixtures } from '../support/fixtures';
import { batchNormCall } from './batch-norm-call';

describeFixtures('layers', 'layers.json', {
  Linear: (x: Tensor, weight: Parameter, bias?: Parameter) => {
    const [outputs, inputs] = weight.shape;
    return Object.assign(new Linear(inputs, outputs), { weight, bias }).forward(x);
  },

  Embedding: (indices: Tensor, weight: Parameter) => {
    const [count, size] = weight.shape;
    return Object.assign(new Embedding(count, size), { weight }).forward(indices);
  },

  LayerNorm: (x: Tensor, weight: Parameter, bias: Parameter, options: LayerNormOptions) =>
    Object.assign(new LayerNorm(weight.numel, options), { weight, bias }).forward(x),

  BatchNorm1d: batchNormCall(BatchNorm1d),
});
