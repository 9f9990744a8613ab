/** Which dtypes compute, and which one an operation on mixed operands computes in. */
import { isFloat, sizeOf, type DType } from '../../core/dtype';
import type { View } from '../../runtime/view';
import { checkFits } from '../host-data';
import type { Value } from './kernels';

const BOOL = 0;
const INTEGER = 1;
const FLOAT = 2;

function computingDTypeFor(dtype: DType): DType {
  if (isFloat(dtype)) return 'float32';
  return sizeOf(dtype) < sizeOf('int32') ? 'int32' : 'int64';
}

/** The kind of a dtype, lowest first. It refuses those that only store. */
function kindOf(operation: string, dtype: DType): number {
  switch (dtype) {
    case 'float32':
    case 'float16':
    case 'bfloat16':
      return FLOAT;
    case 'int32':
    case 'int64':
      return INTEGER;
    case 'bool':
      return BOOL;
    default:
      throw new TypeError(
        `${operation}: ${dtype} tensors can be stored, moved and cast, but not computed with. ` +
          `Cast with to('${computingDTypeFor(dtype)}') first.`,
      );
  }
}

export function checkComputes(operation: string, dtype: DType): DType {
  kindOf(operation, dtype);
  return dtype;
}

export function checkFloats(operation: string, dtype: DType): DType {
  if (isFloat(dtype)) return checkComputes(operation, dtype);
  throw new TypeError(
    `${operation} takes floating-point tensors, not ${dtype}. Cast with to('float32') first.`,
  );
}

export function checkNumbers(operation: string, dtype: DType): DType {
  if (kindOf(operation, dtype) !== BOOL) return dtype;
  throw new TypeError(`${operation} takes numbers, not bool. Cast with to('int32') first.`);
}

/** For indices and labels, which `role` names. */
export function checkIntegers(operation: string, role: string, { dtype }: View): void {
  if (dtype === 'int32' || dtype === 'int64') return;
  throw new TypeError(
    `${operation}: ${role} must be int32 or int64, not ${dtype}. ` +
      `Make them with { dtype: 'int64' }, or cast with to('int64').`,
  );
}

/** For operations that never promote, since a silent copy of a weight would be too costly. */
export function checkSameDType(operation: string, a: View, b: View): void {
  if (a.dtype === b.dtype) return;
  throw new TypeError(
    `${operation}: the operands must have one dtype, but are ${a.dtype} and ${b.dtype}. ` +
      `Cast the first with to('${b.dtype}'), or the second with to('${a.dtype}').`,
  );
}

/** The smallest dtype of the higher kind that holds both. */
export function promoteDTypes(operation: string, a: DType, b: DType): DType {
  const kind = kindOf(operation, a);
  if (a === b) return a;
  const otherKind = kindOf(operation, b);
  if (kind !== otherKind) return kind > otherKind ? a : b;
  return kind === FLOAT ? 'float32' : 'int64';
}

/** The dtype of `a` combined with `b`. A scalar or a number decides only if its kind is higher. */
export function promote(operation: string, a: View, b: Value): DType {
  const kind = kindOf(operation, a.dtype);
  if (typeof b === 'number') {
    if (kind === FLOAT) return a.dtype;
    if (!Number.isInteger(b)) return 'float32';
    return kind === BOOL ? 'int64' : a.dtype;
  }

  const isScalar = a.shape.length === 0;
  if (kind === kindOf(operation, b.dtype) && isScalar !== (b.shape.length === 0)) {
    return isScalar ? b.dtype : a.dtype;
  }
  return promoteDTypes(operation, a.dtype, b.dtype);
}

/** Refuses a number operand that an integer dtype would silently change. */
export function checkOperandFits(operation: string, value: Value, dtype: DType): void {
  if (typeof value === 'number' && !isFloat(dtype)) checkFits(operation, value, dtype);
}
