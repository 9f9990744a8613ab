/** The gated activation of Llama's feed-forward layers, in one launch. */
import { sameShape } from '../../core/shape';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { combineFused } from './composites';
import { mul } from './kernels';
import { checkFloats, checkSameDType } from './promotion';
import { shapeError } from './shapes';

export function swiglu(gate: View, up: View, tape?: Tape): View {
  checkFloats('swiglu', gate.dtype);
  checkSameDType('swiglu', gate, up);
  if (!sameShape(gate.shape, up.shape)) {
    const advice = 'Give both one shape, or use gate.silu().mul(up), which broadcasts.';
    throw shapeError('swiglu', gate.shape, up.shape, advice);
  }
  tape?.define(0, [gate, up], (g) => combineFused('siluBackward', mul(g, up), gate));
  tape?.define(1, [gate], (g) => combineFused('swiglu', gate, g));
  return combineFused('swiglu', gate, up);
}
