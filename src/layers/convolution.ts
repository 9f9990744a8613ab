/** The layers that slide a window over their input: convolutions and pooling. */
import { checkLayerArity, warnOfSurplusInput } from '../core/arguments';
import { checkBoolean, checkInteger, checkOptions, show } from '../core/checks';
import { numelOf } from '../core/shape';
import type { TensorOptions } from '../core/target';
import { Module } from '../module/module';
import type { Parameter } from '../module/parameter';
import { operate } from '../tensor/operate';
import { convolution, type Convolution } from '../tensor/ops/convolution';
import { maxPool } from '../tensor/ops/pooling';
import type { Pair, Sliding } from '../tensor/ops/windows';
import type { Tensor } from '../tensor/tensor';
import { newParameter, parseLayerOptions, uniformWithin } from './weights';

/** One number for both the height and the width, or `[height, width]`. */
export type Size2d = number | readonly [number, number];

/** The options of `Conv1d`, whose sizes are numbers, and of `Conv2d`. */
export interface ConvOptions<Size extends Size2d = Size2d> extends TensorOptions {
  /** The step from one window to the next. It defaults to 1. */
  stride?: Size;
  /** The zeros that are added on each side. It defaults to 0. */
  padding?: Size;
  /** The step between the elements of a window. It defaults to 1. */
  dilation?: Size;
  /** How many independent convolutions share out the channels. It defaults to 1. */
  groups?: number;
  /** Whether to add a bias. It defaults to true. */
  bias?: boolean;
}

/** The options of `MaxPool2d`. */
export interface MaxPoolOptions {
  /** The step from one window to the next. It defaults to the kernel's size. */
  stride?: Size2d;
  /** How far windows reach past each side, at most half the kernel's size. It defaults to 0. */
  padding?: Size2d;
}

const CONV_OPTIONS = ['stride', 'padding', 'dilation', 'groups', 'bias'];

function parsePair(layer: string, name: string, value: unknown, least: number): Pair {
  const sizes: unknown = typeof value === 'number' ? [value, value] : value;
  if (!Array.isArray(sizes) || sizes.length !== 2) {
    throw new TypeError(
      `${layer}: ${name} must be a number or [height, width], not ${show(value)}.`,
    );
  }
  return [checkInteger(layer, name, sizes[0], least), checkInteger(layer, name, sizes[1], least)];
}

/** What `Conv1d` and `Conv2d` share. A line is an image of height 1. */
export abstract class Conv extends Module {
  /** `[outChannels, inChannels / groups, ...kernel]`, as in PyTorch. */
  weight: Parameter;
  /** `[outChannels]`. */
  bias: Parameter | undefined;
  /** @internal */
  readonly convolution: Convolution;

  protected constructor(
    rank: 1 | 2,
    readonly inChannels: number,
    readonly outChannels: number,
    kernel: Size2d,
    options: ConvOptions | undefined,
  ) {
    super();
    const layer = `Conv${rank}d`;
    checkInteger(layer, 'the number of input channels', inChannels, 1);
    checkInteger(layer, 'the number of output channels', outChannels, 1);
    const placement = parseLayerOptions(layer, options, CONV_OPTIONS);
    const hasBias = checkBoolean(layer, 'bias', options?.bias ?? true);
    const groups = checkInteger(layer, 'groups', options?.groups ?? 1, 1);
    if (inChannels % groups !== 0 || outChannels % groups !== 0) {
      throw new RangeError(
        `${layer}: ${groups} groups cannot share out ${inChannels} input and ${outChannels} ` +
          'output channels. Use a number that divides both.',
      );
    }

    const parse = (name: string, value: unknown, least: number): Pair =>
      rank === 1
        ? [least, checkInteger(layer, name, value, least)]
        : parsePair(layer, name, value, least);
    this.convolution = {
      rank,
      groups,
      kernel: parse('the kernel size', kernel, 1),
      stride: parse('stride', options?.stride ?? 1, 1),
      padding: parse('padding', options?.padding ?? 0, 0),
      dilation: parse('dilation', options?.dilation ?? 1, 1),
    };

    const filter = [inChannels / groups, ...this.convolution.kernel.slice(-rank)];
    const initialize = uniformWithin(1 / Math.sqrt(numelOf(filter)));
    this.weight = newParameter(placement, [outChannels, ...filter], initialize);
    this.bias = hasBias ? newParameter(placement, [outChannels], initialize) : undefined;
  }

  /** From `[batch, inChannels, ...]` to `[batch, outChannels, ...]`. The batch may be left out. */
  forward(input: Tensor): Tensor {
    const { weight, bias, convolution: settings } = this;
    const layer = `Conv${settings.rank}d`;
    warnOfSurplusInput(layer, arguments);
    return operate(layer, bias ? [input, weight, bias] : [input, weight], (views, tape) =>
      convolution(views[0], views[1], views.at(2), settings, tape),
    );
  }
}

/** Convolves `[batch, channels, length]`. */
export class Conv1d extends Conv {
  constructor(
    inChannels: number,
    outChannels: number,
    kernel: number,
    options?: ConvOptions<number>,
  ) {
    checkLayerArity(Conv1d, new.target, arguments, 4);
    super(1, inChannels, outChannels, kernel, options);
  }
}

/** Convolves `[batch, channels, height, width]`. */
export class Conv2d extends Conv {
  constructor(inChannels: number, outChannels: number, kernel: Size2d, options?: ConvOptions) {
    checkLayerArity(Conv2d, new.target, arguments, 4);
    super(2, inChannels, outChannels, kernel, options);
  }
}

/** Takes the largest element of each window. */
export class MaxPool2d extends Module {
  /** @internal */
  readonly sliding: Sliding;

  constructor(kernel: Size2d, options?: MaxPoolOptions) {
    super();
    checkLayerArity(MaxPool2d, new.target, arguments, 2);
    checkOptions('MaxPool2d', options, ['stride', 'padding']);
    const size = parsePair('MaxPool2d', 'the kernel size', kernel, 1);
    const stride = parsePair('MaxPool2d', 'stride', options?.stride ?? size, 1);
    const padding = parsePair('MaxPool2d', 'padding', options?.padding ?? 0, 0);
    if (padding.some((amount, axis) => 2 * amount > size[axis])) {
      throw new RangeError(
        `MaxPool2d: padding ${show(options?.padding)} is too much for a kernel of ${show(kernel)}. ` +
          "Use at most half the kernel's size.",
      );
    }
    this.sliding = { kernel: size, stride, padding, dilation: [1, 1] };
  }

  /** Takes and gives `[batch, channels, height, width]`. The batch may be left out. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('MaxPool2d', arguments);
    return operate('MaxPool2d', [input], ([x], tape) => maxPool(x, this.sliding, tape));
  }
}
