/** Numbers as the words in which a shader is given them. */
import { isFloat, type DType } from '../../../core/dtype';
import type { Constant } from '../../launch';

/** A number that stands for a tensor, as the bits of an element. */
export interface Bits {
  readonly dtype: DType;
  readonly low: number;
  readonly high: number;
}

const FLOAT32_NAN = 0x7fc00000;
const bytes = new DataView(new ArrayBuffer(8));

function heldBits(dtype: DType): Bits {
  return { dtype, low: bytes.getUint32(0, true), high: bytes.getUint32(4, true) };
}

export function float32Word(value: number): number {
  bytes.setFloat32(0, value);
  return Number.isNaN(value) ? FLOAT32_NAN : bytes.getUint32(0);
}

export function float64Bits(value: number): Bits {
  bytes.setFloat64(0, value, true);
  return heldBits('float64');
}

/** Truncates, saturates, and takes NaN to 0, as addon/kernels/cast.h does. */
function integerBits(value: number, dtype: 'int32' | 'int64'): Bits {
  const bound = dtype === 'int32' ? 2 ** 31 : 2 ** 63;
  const whole = Math.max(Math.trunc(value) || 0, -bound);
  bytes.setBigInt64(0, whole < bound ? BigInt(whole) : BigInt(bound) - 1n, true);
  return heldBits(dtype);
}

/**
 * In the dtype that computes for the constant's own, which for a narrow float is float32. If there
 * is none it stays a float64, and the shader casts it.
 */
export function constantBits({ dtype, value }: Constant): Bits {
  if (dtype === 'bool') return { dtype, low: Number(value !== 0), high: 0 };
  if (dtype === 'int32' || dtype === 'int64') return integerBits(value, dtype);
  if (!isFloat(dtype) || dtype === 'float64') return float64Bits(value);
  return { dtype: 'float32', low: float32Word(value), high: 0 };
}
