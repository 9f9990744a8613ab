/** The layers whose weights are packed. */
import { checkLayerArity, warnOfSurplusInput } from '../core/arguments';
import { checkBoolean, checkInteger } from '../core/checks';
import type { DType } from '../core/dtype';
import { BLOCK_VALUES, checkFormat, type QuantizationFormat } from '../core/quantization-format';
import type { TensorOptions } from '../core/target';
import type { LinearOptions } from '../layers/linear';
import { newParameter, parseLayerOptions, standardNormal, uniformWithin } from '../layers/weights';
import { registerBuffer } from '../module/buffers';
import { Module } from '../module/module';
import type { Parameter } from '../module/parameter';
import { DUMMY_NAME, stateOf } from '../module/state';
import type { TreeTensor } from '../module/tree';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';
import { operate } from '../tensor/operate';
import { quantize, quantizedEmbedding, quantizedLinear } from '../tensor/ops/quantized';
import { Tensor } from '../tensor/tensor';

/** What the constructor of a quantised layer takes beside the options of its float twin. */
export interface QuantizedOptions {
  format: QuantizationFormat;
}

function checkRowLength(layer: string, name: string, length: number): void {
  if (checkInteger(layer, name, length, 1) % BLOCK_VALUES === 0) return;
  throw new RangeError(
    `${layer}: ${name} must be a multiple of ${BLOCK_VALUES}, not ${length}. Use a float layer.`,
  );
}

/** A `Linear` with a packed, frozen weight. It computes in the dtype of its input. */
export class QuantizedLinear extends Module {
  readonly format: QuantizationFormat;
  /** uint8 `[outFeatures, bytes a row]`, in GGUF's blocks. */
  weight: Parameter;
  /** `[outFeatures]`, in floating point. */
  bias: Parameter | undefined;

  constructor(
    readonly inFeatures: number,
    readonly outFeatures: number,
    options: QuantizedOptions & LinearOptions,
  ) {
    super();
    const layer = 'QuantizedLinear';
    checkLayerArity(QuantizedLinear, new.target, arguments, 3);
    checkRowLength(layer, 'the input size', inFeatures);
    checkInteger(layer, 'the output size', outFeatures, 0);
    const placement = parseLayerOptions(layer, options, ['format', 'bias']);
    this.format = formatIn(layer, options);
    const hasBias = checkBoolean(layer, 'bias', options.bias ?? true);

    const initialize = uniformWithin(1 / Math.sqrt(inFeatures));
    this.weight = newParameter(placement, [outFeatures, inFeatures], (...place) =>
      quantize(initialize(...place), this.format),
    );
    this.bias = hasBias ? newParameter(placement, [outFeatures], initialize) : undefined;
  }

  /** From `[..., inFeatures]` to `[..., outFeatures]`. */
  forward(input: Tensor): Tensor {
    warnOfSurplusInput('QuantizedLinear', arguments);
    const { weight, bias, format } = this;
    return operate(
      'QuantizedLinear',
      bias ? [input, weight, bias] : [input, weight],
      (views, tape) => quantizedLinear(views[0], views[1], views.at(2), format, tape),
    );
  }
}

/** An `Embedding` with a packed, frozen table. Its results have the dtype that it was last cast to. */
export class QuantizedEmbedding extends Module {
  readonly format: QuantizationFormat;
  /** uint8 `[count, bytes a row]`, in GGUF's blocks. */
  weight: Parameter;

  constructor(
    readonly count: number,
    readonly size: number,
    options: QuantizedOptions & TensorOptions,
  ) {
    super();
    const layer = 'QuantizedEmbedding';
    checkLayerArity(QuantizedEmbedding, new.target, arguments, 3);
    checkInteger(layer, 'the count', count, 0);
    checkRowLength(layer, 'the size', size);
    const placement = parseLayerOptions(layer, options, ['format']);
    this.format = formatIn(layer, options);
    this.weight = newParameter(placement, [count, size], (...place) =>
      quantize(standardNormal(...place), this.format),
    );
    addDTypeBuffer(this, placement.dtype);
  }

  /** From int32 or int64 indices of any shape to `[...shape, size]`. */
  forward(indices: Tensor): Tensor {
    warnOfSurplusInput('QuantizedEmbedding', arguments);
    return operate('QuantizedEmbedding', [this.weight, indices], ([table, wanted]) =>
      quantizedEmbedding(table, wanted, this.format, dtypeBufferOf(this).dtype),
    );
  }
}

/** Plain JavaScript may leave the options out. */
export function formatIn(caller: string, options: QuantizedOptions | undefined) {
  return checkFormat(caller, options?.format);
}

/** Casts touch only floats, so a packed table keeps its results' dtype in a buffer of no elements. */
export function addDTypeBuffer(layer: QuantizedEmbedding, dtype: DType): void {
  const empty = new Tensor(new View(Storage.allocate(layer.weight.view.backend, 0), dtype, [0]));
  registerBuffer(stateOf(layer), DUMMY_NAME, empty, { persistent: false });
}

export function dtypeBufferOf(layer: QuantizedEmbedding): Tensor {
  return Reflect.get(layer, DUMMY_NAME) as Tensor;
}

/** The format of an entry that is the packed weight of a quantised layer. */
export function formatOf({ owner, key, tensor }: TreeTensor): QuantizationFormat | undefined {
  const { module } = owner;
  const isQuantized = module instanceof QuantizedLinear || module instanceof QuantizedEmbedding;
  return isQuantized && key === 'weight' && tensor.dtype === 'uint8' ? module.format : undefined;
}
