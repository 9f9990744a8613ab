/**
 * Each fused kernel written with simpler ones. A back end that lacks the fused kernel runs its
 * composite, and the tests compare the two. Like the kernels, composites compute in float32.
 */
import type { BinaryKernel, KernelName } from '../../core/kernel-table';
import { launch, type Operands, type Scalars } from '../../runtime/launch';
import { withTemporaries } from '../../runtime/scope';
import { View } from '../../runtime/view';
import { attention, rotary } from './attention-composites';
import { convolve } from './convolution-composite';
import { add, choose, compare, div, filled, map, mul, reduce, sub, widen } from './kernels';

type Composite<Name extends KernelName> = (
  operands: Operands<Name>,
  scalars: Scalars<Name>,
) => void;

const square = (x: View) => mul(x, x);
const oneMinus = (x: View) => add(map('neg', x), 1);
const reciprocal = (x: View) => div(filled(x, [], 1), x);
const sigmoid = (x: View) => reciprocal(add(map('exp', map('neg', x)), 1));
const gaussian = (x: View) => map('exp', mul(square(x), -0.5));

/** Abramowitz and Stegun's formula 7.1.26 for erf, from the highest power down. */
const ERF_SERIES = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592];

function normalCdf(x: View): View {
  const t = reciprocal(add(mul(map('abs', x), 0.3275911 * Math.SQRT1_2), 1));
  const series = ERF_SERIES.reduce((sum, factor) => mul(add(sum, factor), t), filled(x, [], 0));
  const tail = mul(mul(series, 0.5), gaussian(x));
  return choose('float32', compare('lt', x, 0), tail, oneMinus(tail));
}

/** GELU's tanh form is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x ** 3)`. */
const GELU_LINEAR = 2 * Math.sqrt(2 / Math.PI);
const GELU_CUBIC = GELU_LINEAR * 0.044715;

const geluTanhGate = (x: View) => sigmoid(mul(x, add(mul(square(x), GELU_CUBIC), GELU_LINEAR)));

/** The derivative of `x * gate`, where `gate` is the sigmoid of something with this derivative. */
function gatedDerivative(x: View, gate: View, innerDerivative: View | number): View {
  return add(gate, mul(mul(mul(x, gate), oneMinus(gate)), innerDerivative));
}

function elementwise(formula: (...inputs: View[]) => View) {
  return ([out, ...inputs]: Operands<'silu' | 'siluBackward'>) => {
    const views = inputs.map((input) =>
      input instanceof View ? widen(input) : filled(out, out.shape, input.value, 'float32'),
    );
    launch('copy', [out, formula(...views)]);
  };
}

function minusRowMaximum(input: View): View {
  const x = widen(input);
  return sub(x, reduce('max', x, 1));
}

/** One over the root mean square of each float32 vector along the last dimension. */
export function rmsScale(x: View, epsilon: number): View {
  return map('rsqrt', add(reduce('mean', square(x), x.shape.length - 1), epsilon));
}

/** Takes finished values, so that running out of memory leaves an optimizer's tensors in step. */
function copyEach(...pairs: [target: View | undefined, value: View][]): void {
  for (const [target, value] of pairs) if (target) launch('copy', [target, value]);
}

const COMPOSITES: { [Name in KernelName]?: Composite<Name> } = {
  sigmoid: elementwise(sigmoid),
  silu: elementwise((x) => mul(x, sigmoid(x))),
  gelu: elementwise((x) => mul(x, normalCdf(x))),
  geluTanh: elementwise((x) => mul(x, geluTanhGate(x))),
  swiglu: elementwise((gate, up) => mul(mul(gate, sigmoid(gate)), up)),

  reluBackward: elementwise((g, y) => choose('float32', compare('le', y, 0), 0, g)),
  tanhBackward: elementwise((g, y) => mul(g, oneMinus(square(y)))),
  sigmoidBackward: elementwise((g, y) => mul(mul(g, oneMinus(y)), y)),
  siluBackward: elementwise((g, x) => mul(g, gatedDerivative(x, sigmoid(x), 1))),
  geluBackward: elementwise((g, x) => {
    const density = div(gaussian(x), Math.sqrt(2 * Math.PI));
    return mul(g, add(normalCdf(x), mul(x, density)));
  }),
  geluTanhBackward: elementwise((g, x) => {
    const innerDerivative = add(mul(square(x), 3 * GELU_CUBIC), GELU_LINEAR);
    return mul(g, gatedDerivative(x, geluTanhGate(x), innerDerivative));
  }),

  softmax([out, input]) {
    const powers = map('exp', minusRowMaximum(input));
    launch('copy', [out, div(powers, reduce('sum', powers, 1))]);
  },

  logSoftmax([out, input]) {
    const shifted = minusRowMaximum(input);
    launch('copy', [out, sub(shifted, map('log', reduce('sum', map('exp', shifted), 1)))]);
  },

  layerNorm([out, input, weight, bias], [epsilon]) {
    const x = widen(input);
    const centered = sub(x, reduce('mean', x, 1));
    const scale = map('rsqrt', add(reduce('mean', square(centered), 1), epsilon));
    launch('copy', [out, add(mul(mul(centered, scale), widen(weight)), widen(bias))]);
  },

  rmsNorm([out, input, weight], [epsilon]) {
    const x = widen(input);
    launch('copy', [out, mul(mul(x, rmsScale(x, epsilon)), widen(weight))]);
  },

  rotary,
  attention,
  convolve,

  quantizedMatmul([out, a, weight, bias], [bits]) {
    const [rows, columns] = [weight.shape[0], a.shape[1]];
    const values = View.allocate(out.backend, 'float32', [rows, columns]);
    launch('dequantize', [values, weight], [bits]);
    const sums = View.allocate(out.backend, 'float32', out.shape);
    launch('matmul', [
      sums,
      widen(a),
      values.with([columns, rows], [1, columns]),
      bias && widen(bias),
    ]);
    launch('copy', [out, sums]);
  },

  sgd([parameter, gradient, velocity], [learningRate, momentum, weightDecay]) {
    const values = widen(parameter);
    let update = widen(gradient);
    if (weightDecay !== 0) update = add(update, mul(values, weightDecay));
    if (velocity) update = add(mul(velocity, momentum), update);
    copyEach([parameter, sub(values, mul(update, learningRate))], [velocity, update]);
  },

  adamW([parameter, gradient, mean, variance], [lr, beta1, beta2, epsilon, weightDecay, step]) {
    const g = widen(gradient);
    const newMean = add(mean, mul(sub(g, mean), 1 - beta1));
    const newVariance = add(mul(variance, beta2), mul(square(g), 1 - beta2));
    const deviation = add(div(map('sqrt', newVariance), Math.sqrt(1 - beta2 ** step)), epsilon);
    const update = div(mul(newMean, lr / (1 - beta1 ** step)), deviation);
    const updated = sub(mul(widen(parameter), 1 - lr * weightDecay), update);
    copyEach([parameter, updated], [mean, newMean], [variance, newVariance]);
  },
};

/** The kernels that a back end may leave out. */
export const FUSED_KERNELS = Object.keys(COMPOSITES) as KernelName[];

/** As `launch`, but runs the kernel's composite on a back end that lacks the kernel. */
export function launchFused<Name extends KernelName>(
  kernel: Name,
  operands: Operands<Name>,
  scalars?: Scalars<Name>,
): void {
  const result = operands[0];
  const composite = COMPOSITES[kernel];
  if (!composite || result.backend.supports(kernel, result.dtype)) {
    launch(kernel, operands, scalars);
  } else if (result.numel > 0) {
    withTemporaries(() => composite(operands, scalars as Scalars<Name>));
  }
}

/** Runs an elementwise kernel, or its composite, on two views of one shape and dtype. */
export function combineFused(kernel: BinaryKernel, a: View, b: View): View {
  const result = View.allocate(b.backend, b.dtype, b.shape);
  launchFused(kernel, [result, a, b]);
  return result;
}
