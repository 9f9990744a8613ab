/** The normalisation of Llama and its kin, which neither centres nor shifts. */
import { checkLayerArity, warnOfSurplusInput } from '../core/arguments';
import { checkBetween, checkInteger } from '../core/checks';
import type { TensorOptions } from '../core/target';
import { Module } from '../module/module';
import type { Parameter } from '../module/parameter';
import { operate } from '../tensor/operate';
import { rmsNorm } from '../tensor/ops/rms-norm';
import type { Tensor } from '../tensor/tensor';
import { constant, newParameter, parseLayerOptions } from './weights';

/** The options of `RMSNorm`. */
export interface RMSNormOptions extends TensorOptions {
  /** Added to the mean square. It defaults to 1e-6. */
  eps?: number;
}

/** Divides each vector along the last dimension by its root mean square, and scales it. */
export class RMSNorm extends Module {
  /** `[size]`. */
  weight: Parameter;
  readonly eps: number;

  constructor(
    readonly size: number,
    options?: RMSNormOptions,
  ) {
    super();
    checkLayerArity(RMSNorm, new.target, arguments, 2);
    checkInteger('RMSNorm', 'the size', size, 0);
    const placement = parseLayerOptions('RMSNorm', options, ['eps']);
    this.eps = checkBetween('RMSNorm', 'eps', options?.eps ?? 1e-6, 0, Infinity);
    this.weight = newParameter(placement, [size], constant(1));
  }

  /** Takes and gives `[..., size]`. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('RMSNorm', arguments);
    return operate('RMSNorm', [input, this.weight], (views, tape) =>
      rmsNorm('RMSNorm', views[0], views[1], this.eps, tape),
    );
  }
}
