/** The rotary position embedding: each pair of elements is turned by an angle of its own. */
import { sameShape, showShape } from '../../core/shape';
import { asDense } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { pairsOf } from './attention-composites';
import { launchFused } from './composites';
import { add, cast, map, mul, sub } from './kernels';
import { checkFloats } from './promotion';
import { shapeError } from './shapes';

export const ROTARY = 'rotaryEmbedding';

function checkTable(x: View, table: View): void {
  checkFloats(ROTARY, table.dtype);
  const rank = x.shape.length;
  const wanted = [x.shape[rank - 2], x.shape[rank - 1] / 2];
  if (sameShape(table.shape, wanted)) return;
  const advice = `Give cos and sin the shape [length, size / 2], here ${showShape(wanted)}.`;
  throw shapeError(ROTARY, x.shape, table.shape, advice);
}

function rotate(x: View, cos: View, sin: View, interleaved: boolean): View {
  const result = View.allocate(x.backend, x.dtype, x.shape);
  launchFused('rotary', [result, x, asDense(cos), asDense(sin)], [Number(interleaved)]);
  return result;
}

export function rotary(x: View, cos: View, sin: View, interleaved: boolean, tape?: Tape): View {
  checkFloats(ROTARY, x.dtype);
  if (x.shape.length < 2 || x.shape[x.shape.length - 1] % 2 !== 0) {
    throw new RangeError(
      `${ROTARY}: the input has the shape ${showShape(x.shape)}. ` +
        'Give it the shape [..., length, size], with an even size.',
    );
  }
  checkTable(x, cos);
  checkTable(x, sin);
  const result = rotate(x, cos, sin, interleaved);
  if (!tape) return result;

  const widePairs = (values: View) => pairsOf(cast(values, 'float32'), interleaved);
  tape.define(0, [cos, sin], (g) => rotate(g, cos, map('neg', sin), interleaved));
  tape.define(1, [x], (g) => {
    const [[gFirst, gSecond], [first, second]] = [g, x].map(widePairs);
    return add(mul(gFirst, first), mul(gSecond, second));
  });
  tape.define(2, [x], (g) => {
    const [[gFirst, gSecond], [first, second]] = [g, x].map(widePairs);
    return sub(mul(gSecond, first), mul(gFirst, second));
  });
  return result;
}
