/** The layers that bring their input to a mean of 0 and a variance of 1, then scale and shift it. */
import { checkLayerArity, warnOfSurplusInput } from '../core/arguments';
import { checkBetween, checkInteger } from '../core/checks';
import type { TensorOptions } from '../core/target';
import { warnOnce } from '../core/warnings';
import { Module } from '../module/module';
import type { Parameter } from '../module/parameter';
import { ones, zeros } from '../tensor/create';
import { operate } from '../tensor/operate';
import { batchNorm, layerNorm, type BatchNormLayer } from '../tensor/ops/normalization';
import type { Tensor } from '../tensor/tensor';
import { constant, newParameter, parseLayerOptions } from './weights';

/** The options of `LayerNorm`. */
export interface LayerNormOptions extends TensorOptions {
  /** Added to the variance. It defaults to 1e-5. */
  eps?: number;
}

/** The options of `BatchNorm1d` and `BatchNorm2d`. */
export interface BatchNormOptions extends LayerNormOptions {
  /** The share of each batch in the running statistics. It defaults to 0.1. */
  momentum?: number;
}

function parseEps(layer: string, options: LayerNormOptions | undefined): number {
  return checkBetween(layer, 'eps', options?.eps ?? 1e-5, 0, Infinity);
}

function parseMomentum(layer: string, momentum: unknown): number {
  if (momentum === null) {
    const message =
      `${layer}: momentum null is taken as 0.1, where PyTorch would average all batches ` +
      'equally. Pass a number.';
    warnOnce('MODULE_DEVICE_IGNORED_ARGUMENT', 'momentum', message);
  }
  return checkBetween(layer, 'momentum', momentum ?? 0.1, 0, 1);
}

/** Normalises each vector along the last dimension. */
export class LayerNorm extends Module {
  weight: Parameter;
  bias: Parameter;
  readonly eps: number;

  constructor(
    readonly size: number,
    options?: LayerNormOptions,
  ) {
    super();
    checkLayerArity(LayerNorm, new.target, arguments, 2);
    checkInteger('LayerNorm', 'the size', size, 0);
    const placement = parseLayerOptions('LayerNorm', options, ['eps']);
    this.eps = parseEps('LayerNorm', options);
    this.weight = newParameter(placement, [size], constant(1));
    this.bias = newParameter(placement, [size], constant(0));
  }

  /** Takes and gives `[..., size]`. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('LayerNorm', arguments);
    return operate('LayerNorm', [input, this.weight, this.bias], ([x, weight, bias], tape) =>
      layerNorm(x, weight, bias, this.eps, tape),
    );
  }
}

/**
 * Normalises each channel over the batch. In training it uses the batch's own statistics and keeps
 * running ones, which it uses after `eval()`. Its buffers have PyTorch's names.
 */
export abstract class BatchNorm extends Module {
  weight: Parameter;
  bias: Parameter;
  declare running_mean: Tensor;
  declare running_var: Tensor;
  declare num_batches_tracked: Tensor;
  readonly eps: number;
  readonly momentum: number;

  protected constructor(
    layer: BatchNormLayer,
    readonly size: number,
    options: BatchNormOptions | undefined,
  ) {
    super();
    checkInteger(layer, 'the size', size, 0);
    const placement = parseLayerOptions(layer, options, ['eps', 'momentum']);
    this.eps = parseEps(layer, options);
    this.momentum = parseMomentum(layer, options?.momentum);

    this.weight = newParameter(placement, [size], constant(1));
    this.bias = newParameter(placement, [size], constant(0));
    this.registerBuffer('running_mean', zeros([size], placement));
    this.registerBuffer('running_var', ones([size], placement));
    this.registerBuffer('num_batches_tracked', zeros([], { ...placement, dtype: 'int64' }));
  }
}

function normalizeBatch(layer: BatchNormLayer, module: BatchNorm, input: Tensor): Tensor {
  const { weight, bias, running_mean, running_var, num_batches_tracked } = module;
  const operands = [input, weight, bias, running_mean, running_var, num_batches_tracked] as const;
  return operate(layer, operands, (views, tape) => batchNorm(layer, views, module, tape));
}

/** Batch normalisation of vectors or of sequences. */
export class BatchNorm1d extends BatchNorm {
  constructor(size: number, options?: BatchNormOptions) {
    checkLayerArity(BatchNorm1d, new.target, arguments, 2);
    super('BatchNorm1d', size, options);
  }

  /** Takes and gives `[batch, size]` or `[batch, size, length]`. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('BatchNorm1d', arguments);
    return normalizeBatch('BatchNorm1d', this, input);
  }
}

/** Batch normalisation of images. */
export class BatchNorm2d extends BatchNorm {
  constructor(size: number, options?: BatchNormOptions) {
    checkLayerArity(BatchNorm2d, new.target, arguments, 2);
    super('BatchNorm2d', size, options);
  }

  /** Takes and gives `[batch, size, height, width]`. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('BatchNorm2d', arguments);
    return normalizeBatch('BatchNorm2d', this, input);
  }
}
