/** Optimizers' steps. The coefficients are worked out here, in double precision. */
import type { Kernel } from '../compute';
import { float32Word } from './numbers';
import { queuePass } from './pass';

function asWords(coefficients: Record<string, number>): Record<string, number> {
  const entries = Object.entries(coefficients);
  return Object.fromEntries(entries.map(([name, value]) => [name, float32Word(value)]));
}

export const sgd: Kernel<'sgd'> = (queue, [values, gradient, velocity], scalars) => {
  const [learningRate, momentum, weightDecay] = scalars;
  queuePass(queue, {
    file: 'optimizers/sgd',
    operands: { values, velocity, gradient },
    results: 2,
    batch: values.shape,
    scalars: asWords({ learningRate, momentum, weightDecay }),
  });
};

export const adamW: Kernel<'adamW'> = (queue, [values, gradient, mean, variance], scalars) => {
  const [learningRate, beta1, beta2, epsilon, weightDecay, step] = scalars;
  queuePass(queue, {
    file: 'optimizers/adamw',
    operands: { values, mean, variance, gradient },
    results: 3,
    batch: values.shape,
    scalars: asWords({
      decayFactor: 1 - learningRate * weightDecay,
      meanRate: 1 - beta1,
      beta2,
      varianceRate: 1 - beta2,
      stepSize: learningRate / (1 - beta1 ** step),
      deviationScale: 1 / Math.sqrt(1 - beta2 ** step),
      epsilon,
    }),
  });
};
