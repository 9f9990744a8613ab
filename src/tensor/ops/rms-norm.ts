/** Root-mean-square normalisation. It works in float32, whatever its input's precision. */
import { asDense } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { launchFused, rmsScale } from './composites';
import { mul, reduce, sub, widen } from './kernels';
import { checkFloats, checkSameDType } from './promotion';
import { shapeError } from './shapes';

export function rmsNorm(operation: string, x: View, weight: View, eps: number, tape?: Tape): View {
  checkFloats(operation, x.dtype);
  checkSameDType(operation, x, weight);
  const last = x.shape.length - 1;
  if (weight.shape.length !== 1 || weight.shape[0] !== x.shape[last]) {
    const advice = "Give the weight one dimension, of the input's last size.";
    throw shapeError(operation, x.shape, weight.shape, advice);
  }

  const result = View.allocate(x.backend, x.dtype, x.shape);
  launchFused('rmsNorm', [result, asDense(x), asDense(weight)], [eps]);
  if (!tape) return result;

  // The kernel keeps no statistics, so the backward pass works them out again, once for both uses.
  let known: { scale: View; values: View } | undefined;
  const normalized = () => {
    if (known) return known;
    const wide = widen(x);
    const scale = rmsScale(wide, eps);
    return (known = { scale, values: mul(wide, scale) });
  };
  tape.define(0, [x, weight], (g) => {
    const { scale, values } = normalized();
    const weighted = mul(widen(g), widen(weight));
    return mul(sub(weighted, mul(values, reduce('mean', mul(weighted, values), last))), scale);
  });
  tape.define(1, [x], (g) => mul(widen(g), normalized().values));
  return result;
}
