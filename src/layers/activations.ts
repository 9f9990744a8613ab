/** The layers that act on each element and have no weights. */
import { checkBetween } from '../core/checks';
import { Module } from '../module/module';
import { operate } from '../tensor/operate';
import { dropout } from '../tensor/ops/dropout';
import { geluKernel, unary, type GeluOptions, type UnaryName } from '../tensor/ops/elementwise';
import type { Tensor } from '../tensor/tensor';

/** `relu` as a layer. */
export class ReLU extends Module {
  /** Replaces negative elements with 0. */
  forward(input: Tensor): Tensor {
    return operate('ReLU', [input], ([x], tape) => unary('relu', x, tape));
  }
}

/** `gelu` as a layer. */
export class GELU extends Module {
  private readonly kernel: UnaryName;

  constructor(options?: GeluOptions) {
    super();
    this.kernel = geluKernel('GELU', options);
  }

  /** Applies the Gaussian error linear unit. */
  forward(input: Tensor): Tensor {
    return operate('GELU', [input], ([x], tape) => unary(this.kernel, x, tape));
  }
}

/** In training, zeroes each element with probability `p` and scales the rest up to make up for it. */
export class Dropout extends Module {
  constructor(readonly p = 0.5) {
    super();
    checkBetween('Dropout', 'the probability', p, 0, 1);
  }

  /** Always gives a new handle. After `eval()` it shares the input's storage. */
  forward(input: Tensor): Tensor {
    return operate('Dropout', [input], ([x], tape) => dropout(x, this.training ? this.p : 0, tape));
  }
}
