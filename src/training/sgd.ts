/** Stochastic gradient descent. */
import { checkBetween, checkOptions } from '../core/checks';
import type { Tensor } from '../tensor/tensor';
import { Optimizer } from './optimizer';
import type { Rule } from './rule';

/** The options of `SGD`. The defaults are PyTorch's. */
export interface SGDOptions {
  /** The learning rate. It defaults to 0.001. */
  lr?: number;
  /** How much of the last update carries over. It defaults to 0, which needs no state. */
  momentum?: number;
  /** The share of each parameter that is added to its gradient. It defaults to 0. */
  weightDecay?: number;
}

const RULE: Rule<'momentum' | 'weightDecay'> = {
  name: 'SGD',
  kernel: 'sgd',
  check(settings) {
    for (const [name, value] of Object.entries(settings)) {
      checkBetween('SGD', name, value, 0, Infinity);
    }
  },
  stateNames: ({ momentum }) => (momentum === 0 ? [] : ['momentum_buffer']),
  scalars: ({ lr, momentum, weightDecay }) => [lr, momentum, weightDecay],
};

/** Stochastic gradient descent, with momentum if asked, as in PyTorch. */
export class SGD extends Optimizer {
  constructor(parameters: Iterable<Tensor>, options: SGDOptions = {}) {
    checkOptions('SGD', options, ['lr', 'momentum', 'weightDecay']);
    const { lr = 1e-3, momentum = 0, weightDecay = 0 } = options;
    super(RULE, { lr, momentum, weightDecay }, parameters);
  }
}
