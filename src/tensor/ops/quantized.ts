/** Packing a weight, and the operations on a packed one, which is uint8 `[rows, bytes a row]`. */
import { isStorageFloat, type DType } from '../../core/dtype';
import { blockBytes, CODE_BITS, SCALE_BYTES } from '../../core/quantization-format';
import { packedShape, unpackedShape } from '../../core/quantization-format';
import type { QuantizationFormat } from '../../core/quantization-format';
import { numelOf, showShape, type Shape } from '../../core/shape';
import { hostBackend } from '../../runtime/backend';
import { asDense, denseCopy, launch } from '../../runtime/launch';
import { withTemporaries } from '../../runtime/scope';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { transferView } from '../transfer';
import { launchFused } from './composites';
import { embedding } from './indexing';
import { cast, filled, reshaped } from './kernels';
import { checkFloats, checkSameDType } from './promotion';
import { narrow, shapeError } from './shapes';

/** The most values that a gradient unpacks at a time. */
const UNPACKED_VALUES = 2 ** 22;

/** Packs a float matrix whose rows are whole blocks. A device that cannot has the CPU do it. */
export function quantize(values: View, format: QuantizationFormat): View {
  const dtype = isStorageFloat(values.dtype) ? 'float32' : values.dtype;
  const backend = values.backend.supports('quantize', dtype) ? values.backend : hostBackend;
  const input = asDense(transferView(values, backend), dtype);
  const packed = View.allocate(backend, 'uint8', packedShape(values.shape, format));
  launch('quantize', [packed, input], [CODE_BITS[format]]);
  return transferView(packed, values.backend);
}

/** The kernels read a block's scale with one load. */
function asBlocks(packed: View): View {
  return packed.isDense && packed.offset % SCALE_BYTES === 0 ? packed : denseCopy(packed);
}

function dequantize(packed: View, format: QuantizationFormat, dtype: DType): View {
  const values = View.allocate(packed.backend, dtype, unpackedShape(packed.shape, format));
  launch('dequantize', [values, asBlocks(packed)], [CODE_BITS[format]]);
  return values;
}

/** Gives the shape of the matrix that a layer's weight stands for. Its user may have replaced it. */
function checkPacked(layer: string, { dtype, shape }: View, format: QuantizationFormat): Shape {
  if (dtype === 'uint8' && shape.length === 2 && shape[1] % blockBytes(format) === 0) {
    return unpackedShape(shape, format);
  }
  throw new TypeError(
    `${layer}: the weight is ${dtype}${showShape(shape)}, which is not in ${format}. Give it ` +
      `uint8 rows that are a multiple of ${blockBytes(format)} bytes long.`,
  );
}

/** `gradient · weight`, summed over a few of the weight's rows at a time. */
function inputGradient(gradient: View, weight: View, format: QuantizationFormat): View {
  const [outputs, inputs] = unpackedShape(weight.shape, format);
  const count = numelOf(gradient.shape.slice(0, -1));
  const rows = reshaped(gradient, [count, outputs]);
  const total = filled(rows, [count, inputs], 0, 'float32');
  const step = Math.ceil(UNPACKED_VALUES / inputs);

  for (let start = 0; start < outputs; start += step) {
    withTemporaries(() => {
      const length = Math.min(step, outputs - start);
      const values = dequantize(narrow(weight, 0, start, length), format, rows.dtype);
      const term = View.allocate(rows.backend, rows.dtype, total.shape);
      launch('matmul', [term, narrow(rows, 1, start, length), values, undefined]);
      launch('add', [total, total, cast(term, 'float32')]);
    });
  }
  return total.with(gradient.shape.with(-1, inputs));
}

/** `x · weightᵀ + bias`, in the dtype of `x`. */
export function quantizedLinear(
  x: View,
  weight: View,
  bias: View | undefined,
  format: QuantizationFormat,
  tape?: Tape,
): View {
  const layer = 'QuantizedLinear';
  checkFloats(layer, x.dtype);
  const [outputs, inputs] = checkPacked(layer, weight, format);
  if (x.shape.at(-1) !== inputs) {
    const advice = "Give the input the same last size as the layer's weight has unpacked.";
    throw shapeError(layer, x.shape, [outputs, inputs], advice);
  }
  if (bias) {
    checkSameDType(layer, x, bias);
    if (bias.shape.length !== 1 || bias.shape[0] !== outputs) {
      throw shapeError(layer, weight.shape, bias.shape, 'Give the bias one entry for each row.');
    }
  }
  tape?.define(0, [weight], (g) => inputGradient(g, weight, format));
  tape?.define(2, [], (g) => g);

  const count = numelOf(x.shape.slice(0, -1));
  const rows = asDense(x).with([count, inputs]);
  const result = View.allocate(x.backend, x.dtype, [count, outputs]);
  const addend = bias && asDense(bias);
  launchFused('quantizedMatmul', [result, rows, asBlocks(weight), addend], [CODE_BITS[format]]);
  return result.with(x.shape.with(-1, outputs));
}

/** The rows of `table` at indices of any shape, unpacked. */
export function quantizedEmbedding(
  table: View,
  indices: View,
  format: QuantizationFormat,
  dtype: DType,
): View {
  const [, size] = checkPacked('QuantizedEmbedding', table, format);
  checkFloats('QuantizedEmbedding', dtype);
  const rows = embedding(table, indices).with([indices.numel, table.shape[1]]);
  return dequantize(rows, format, dtype).with(indices.shape.concat(size));
}
