/** Adam with decoupled weight decay. */
import { checkBetween, checkNumber, checkOptions, show } from '../core/checks';
import type { Tensor } from '../tensor/tensor';
import { Optimizer } from './optimizer';
import type { Rule } from './rule';

/** The options of `AdamW`. The defaults are PyTorch's. */
export interface AdamWOptions {
  /** The learning rate. It defaults to 0.001. */
  lr?: number;
  /** The decay of the averages of the gradient and of its square. It defaults to `[0.9, 0.999]`. */
  betas?: readonly [number, number];
  /** Added to the denominator. It defaults to 1e-8. */
  eps?: number;
  /** Each step shrinks a parameter by `lr` times this. It defaults to 0.01. */
  weightDecay?: number;
}

function checkPair(betas: unknown): void {
  if (Array.isArray(betas) && betas.length === 2) return;
  throw new TypeError(`AdamW: betas must be a pair such as [0.9, 0.999], not ${show(betas)}.`);
}

/** At 1, correcting the average's bias would divide by zero. */
function checkBeta(name: string, value: unknown): void {
  const beta = checkNumber('AdamW', name, value);
  if (beta >= 0 && beta < 1) return;
  throw new RangeError(`AdamW: ${name} must be at least 0 and below 1, not ${beta}.`);
}

const RULE: Rule<'beta1' | 'beta2' | 'eps' | 'weightDecay'> = {
  name: 'AdamW',
  kernel: 'adamW',
  check({ beta1, beta2, ...others }) {
    checkBeta('betas[0]', beta1);
    checkBeta('betas[1]', beta2);
    for (const [name, value] of Object.entries(others)) {
      checkBetween('AdamW', name, value, 0, Infinity);
    }
  },
  stateNames: () => ['exp_avg', 'exp_avg_sq'],
  scalars: ({ lr, beta1, beta2, eps, weightDecay }, step) => [
    lr,
    beta1,
    beta2,
    eps,
    weightDecay,
    step,
  ],
};

/** Adam with decoupled weight decay, as in PyTorch. It keeps two numbers for each element. */
export class AdamW extends Optimizer {
  constructor(parameters: Iterable<Tensor>, options: AdamWOptions = {}) {
    checkOptions('AdamW', options, ['lr', 'betas', 'eps', 'weightDecay']);
    const { lr = 1e-3, betas = [0.9, 0.999], eps = 1e-8, weightDecay = 0.01 } = options;
    checkPair(betas);
    super(RULE, { lr, beta1: betas[0], beta2: betas[1], eps, weightDecay }, parameters);
  }
}
