/** Operations that choose between two values by a mask. */
import { checkInteger } from '../../core/checks';
import type { DType } from '../../core/dtype';
import { showShape } from '../../core/shape';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import {
  cast,
  choose,
  compare,
  counting,
  shapeOf,
  zeroUnless,
  zeroWhere,
  type Value,
} from './kernels';
import { checkOperandFits, promote } from './promotion';
import { broadcastShapes } from './shapes';

function select(operation: string, dtype: DType, mask: View, a: Value, b: Value): View {
  if (mask.dtype !== 'bool') {
    throw new TypeError(
      `${operation}: the mask must be bool, not ${mask.dtype}. Make one with ne(0) or to('bool').`,
    );
  }
  broadcastShapes(operation, broadcastShapes(operation, shapeOf(a), shapeOf(b)), mask.shape);
  checkOperandFits(operation, a, dtype);
  checkOperandFits(operation, b, dtype);
  return choose(dtype, mask, cast(a, dtype), cast(b, dtype));
}

function commonDType(a: Value, b: Value): DType {
  if (typeof a !== 'number') return promote('where', a, b);
  return typeof b === 'number' ? 'float32' : promote('where', b, a);
}

export function where(condition: View, a: Value, b: Value, tape?: Tape): View {
  const result = select('where', commonDType(a, b), condition, a, b);
  tape?.define(1, [condition], (g) => zeroUnless(condition, g));
  tape?.define(2, [condition], (g) => zeroWhere(condition, g));
  return result;
}

export function maskedFill(x: View, mask: View, value: Value, tape?: Tape): View {
  const staysBool = x.dtype === 'bool' && (value === 0 || value === 1);
  const dtype = staysBool ? 'bool' : promote('maskedFill', x, value);
  const result = select('maskedFill', dtype, mask, value, x);
  tape?.define(0, [mask], (g) => zeroWhere(mask, g));
  tape?.define(2, [mask], (g) => zeroUnless(mask, g));
  return result;
}

/** The lower or upper triangle of each matrix. The mask is cheaper to make again than to save. */
function keepTriangle(name: 'tril' | 'triu', x: View, diagonal: number): View {
  if (x.numel === 0) return View.allocate(x.backend, x.dtype, x.shape);
  const [rows, columns] = x.shape.slice(-2);
  const edges = counting(x, diagonal, rows).with([rows, 1]);
  return zeroUnless(compare(name === 'tril' ? 'le' : 'ge', counting(x, 0, columns), edges), x);
}

export function triangle(name: 'tril' | 'triu', x: View, diagonal: number, tape?: Tape): View {
  checkInteger(name, 'the diagonal', diagonal);
  if (x.shape.length < 2) {
    throw new RangeError(
      `${name}: the shape ${showShape(x.shape)} is not that of a matrix. ` +
        'Pass a tensor of at least two dimensions.',
    );
  }
  const [rows, columns] = x.shape.slice(-2);
  const offset = Math.min(Math.max(diagonal, -rows), columns);
  tape?.define(0, [], (g) => keepTriangle(name, g, offset));
  return keepTriangle(name, x, offset);
}
