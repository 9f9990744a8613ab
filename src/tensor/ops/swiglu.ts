/** The gated activation of Llama's feed-forward layers, in one launch. */
import { sameShape } from '../../core/shape';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { launchFused } from './composites';
import { mul } from './kernels';
import { checkFloats, checkSameDType } from './promotion';
import { shapeError } from './shapes';

function fused(kernel: 'swiglu' | 'siluBackward', a: View, b: View): View {
  const result = View.allocate(a.backend, a.dtype, a.shape);
  launchFused(kernel, [result, a, b]);
  return result;
}

export function swiglu(gate: View, up: View, tape?: Tape): View {
  checkFloats('swiglu', gate.dtype);
  checkSameDType('swiglu', gate, up);
  if (!sameShape(gate.shape, up.shape)) {
    const advice = 'Give both one shape, or use gate.silu().mul(up), which broadcasts.';
    throw shapeError('swiglu', gate.shape, up.shape, advice);
  }
  tape?.define(0, [gate, up], (g) => fused('siluBackward', mul(g, up), gate));
  tape?.define(1, [gate], (g) => fused('swiglu', gate, g));
  return fused('swiglu', gate, up);
}
