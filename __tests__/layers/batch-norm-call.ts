/** How the fixtures call either kind of batch norm. */
import type { BatchNorm1d, BatchNorm2d, BatchNormOptions, Parameter, Tensor } from 'module-device';

export function batchNormCall(Layer: typeof BatchNorm1d | typeof BatchNorm2d) {
  return (
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    running_mean: Tensor,
    running_var: Tensor,
    training: boolean,
    options: BatchNormOptions,
  ) => {
    const layer = new Layer(weight.numel, { ...options, device: x.device });
    Object.assign(layer, { weight, bias, running_mean, running_var, training });
    return [layer.forward(x), layer.running_mean, layer.running_var];
  };
}
