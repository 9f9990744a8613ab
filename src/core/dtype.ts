/** Element types and what is known of each. */
import { show } from './checks';

/** The order is that of `DType` in addon/kernels/dtype.h. */
export const DTYPES = [
  'float32',
  'float16',
  'bfloat16',
  'int32',
  'int64',
  'bool',
  'float64',
  'int16',
  'int8',
  'uint8',
] as const;

/** The type of a tensor's elements. float64, int16, int8 and uint8 only store, move and cast. */
export type DType = (typeof DTYPES)[number];

const BYTES: Readonly<Record<DType, number>> = {
  float32: 4,
  float16: 2,
  bfloat16: 2,
  int32: 4,
  int64: 8,
  bool: 1,
  float64: 8,
  int16: 2,
  int8: 1,
  uint8: 1,
};

export function sizeOf(dtype: DType): number {
  return BYTES[dtype];
}

/** The number by which the addon knows a dtype. */
export function dtypeCode(dtype: DType): number {
  return DTYPES.indexOf(dtype);
}

export function isDType(value: unknown): value is DType {
  return DTYPES.includes(value as DType);
}

export function isFloat(dtype: DType): boolean {
  return dtype === 'float32' || dtype === 'float16' || dtype === 'bfloat16' || dtype === 'float64';
}

export function checkDType(caller: string, value: unknown): DType {
  if (isDType(value)) return value;
  throw new TypeError(`${caller}: ${show(value)} is not a dtype. Use one of ${DTYPES.join(', ')}.`);
}
