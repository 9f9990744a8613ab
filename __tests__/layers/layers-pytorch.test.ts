import { BatchNorm1d, Embedding, LayerNorm, Linear } from 'module-device';
import type { BatchNormOptions, LayerNormOptions, Parameter, Tensor } from 'module-device';
import { describeFixtures } from '../support/fixtures';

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

  BatchNorm1d: (
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    running_mean: Tensor,
    running_var: Tensor,
    training: boolean,
    options: BatchNormOptions,
  ) => {
    const layer = new BatchNorm1d(weight.numel, { ...options, device: x.device });
    Object.assign(layer, { weight, bias, running_mean, running_var, training });
    return [layer.forward(x), layer.running_mean, layer.running_var];
  },
});
