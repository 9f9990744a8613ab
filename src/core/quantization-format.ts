/** The sizes of GGUF's block formats. addon/kernels/quantization.h has their layout. */
import { show } from './checks';
import { isFloat, type DType } from './dtype';
import { sameShape, type Shape } from './shape';

/** GGUF's formats of those names: a float16 scale for each 32 values of 8 bits, or of 4. */
export type QuantizationFormat = 'q8_0' | 'q4_0';

export const CODE_BITS: Readonly<Record<QuantizationFormat, number>> = { q8_0: 8, q4_0: 4 };
export const BLOCK_VALUES = 32;
export const SCALE_BYTES = 2;

const FORMATS = Object.keys(CODE_BITS) as QuantizationFormat[];

export function checkFormat(caller: string, value: unknown): QuantizationFormat {
  const format = FORMATS.find((known) => known === value);
  if (format) return format;
  throw new TypeError(`${caller}: the format cannot be ${show(value)}. Use 'q8_0' or 'q4_0'.`);
}

export function blockBytes(format: QuantizationFormat): number {
  return SCALE_BYTES + (BLOCK_VALUES * CODE_BITS[format]) / 8;
}

/** From `[rows, values a row]` to `[rows, bytes a row]`. */
export function packedShape([rows, columns]: Shape, format: QuantizationFormat): Shape {
  return [rows, (columns / BLOCK_VALUES) * blockBytes(format)];
}

export function unpackedShape([rows, bytes]: Shape, format: QuantizationFormat): Shape {
  return [rows, (bytes / blockBytes(format)) * BLOCK_VALUES];
}

export interface TensorForm {
  readonly shape: Shape;
  readonly dtype: DType;
}

/** The shape of the float matrix that a tensor would stand for in a format, or is without one. */
function matrixIn(format: QuantizationFormat | undefined, { shape, dtype }: TensorForm) {
  if (shape.length !== 2) return undefined;
  if (!format) return isFloat(dtype) ? shape : undefined;
  const isPacked = dtype === 'uint8' && shape[1] % blockBytes(format) === 0;
  return isPacked ? unpackedShape(shape, format) : undefined;
}

/** If two tensors of different shapes fit one matrix, the format of each. Floats have none. */
export function formatsOfOneMatrix(first: TensorForm, second: TensorForm) {
  const candidates = [undefined, ...FORMATS];
  return candidates
    .flatMap((a) => candidates.map((b) => [a, b] as const))
    .find(([a, b]) => {
      const matrices = [matrixIn(a, first), matrixIn(b, second)];
      return matrices[0] && matrices[1] && sameShape(matrices[0], matrices[1]);
    });
}
