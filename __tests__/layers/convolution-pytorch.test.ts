import { BatchNorm2d, Conv1d, Conv2d, MaxPool2d } from 'module-device';
import type { BatchNormOptions, ConvOptions, MaxPoolOptions, Size2d } from 'module-device';
import type { Parameter, Tensor } from 'module-device';
import { describeFixtures } from '../support/fixtures';

function convolve(x: Tensor, weight: Parameter, bias: Parameter, options: ConvOptions<number>) {
  const [outputs, inGroup, ...kernel] = weight.shape;
  const inputs = inGroup * (options.groups ?? 1);
  const layer =
    kernel.length === 1
      ? new Conv1d(inputs, outputs, kernel[0], options)
      : new Conv2d(inputs, outputs, [kernel[0], kernel[1]], options);
  expect(layer.weight.shape).toEqual(weight.shape);
  return Object.assign(layer, { weight, bias }).forward(x);
}

const CALLS = {
  Conv1d: convolve,
  Conv2d: convolve,

  MaxPool2d: (x: Tensor, kernel: Size2d, options: MaxPoolOptions) =>
    new MaxPool2d(kernel, options).forward(x),

  BatchNorm2d: (
    x: Tensor,
    weight: Parameter,
    bias: Parameter,
    running_mean: Tensor,
    running_var: Tensor,
    training: boolean,
    options: BatchNormOptions,
  ) => {
    const layer = new BatchNorm2d(weight.numel, { ...options, device: x.device });
    Object.assign(layer, { weight, bias, running_mean, running_var, training });
    return [layer.forward(x), layer.running_mean, layer.running_var];
  },
};

describeFixtures('convolutional layers', 'convolution.json', CALLS);
