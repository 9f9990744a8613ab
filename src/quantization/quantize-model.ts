/**
 * `quantizeModel`: packs every chosen weight, and only then changes the model. As in a move, layers
 * and parameters keep their identity, so ties, hooks and references to them all stay right.
 */
import { checkArity } from '../core/arguments';
import { checkFunction, checkOptions } from '../core/checks';
import { OutOfMemoryError } from '../core/errors';
import type { QuantizationFormat } from '../core/quantization-format';
import { Embedding } from '../layers/embedding';
import { checkIdle, withLock } from '../module/lock';
import type { Module } from '../module/module';
import { DUMMY_NAME, stateOf, withAncestors, type ModuleState } from '../module/state';
import { summaryOf } from '../module/summary';
import { withTemporaries } from '../runtime/scope';
import type { View } from '../runtime/view';
import { quantize } from '../tensor/ops/quantized';
import { chooseWeights, type LayerFilter, type Tie } from './choose-weights';
import { addDTypeBuffer, formatIn, QuantizedEmbedding, QuantizedLinear } from './layers';
import type { QuantizedOptions } from './layers';

/** The options of `quantizeModel`. */
export interface QuantizeOptions extends QuantizedOptions {
  /** Asked of each layer that could be quantised. Without it, all are. */
  filter?: LayerFilter;
}

const ADDED_FIELDS = ['format', DUMMY_NAME];

const OUT_OF_MEMORY_REMEDY =
  'The model is as it was. It needs room for the floats and the packed weights together: build ' +
  'it with withEmptyWeights(), quantise that, and let loadModel() pack the weights as it reads them.';

function checkCanChange(root: ModuleState, ties: readonly Tie[]): void {
  const layers = ties.flatMap((tie) => [...tie.layers]);
  const isDispatched = (state: ModuleState) => state.dispatch ?? summaryOf(state).isDispatched;
  if ([...withAncestors(layers)].some(isDispatched)) {
    throw new TypeError(
      `quantizeModel: ${root.className} is dispatched, and its map was planned for float weights. ` +
        "Quantise it before dispatchModel() or loadModel(), or gather it with to('cpu') first.",
    );
  }
  const frozen = layers.find(({ module }) => !Object.isExtensible(module));
  if (frozen) {
    throw new TypeError(
      `quantizeModel: a ${frozen.className} cannot change, because it is frozen or sealed. Leave ` +
        'it unfrozen, or leave it out with a filter.',
    );
  }
  for (const { module, className } of layers) {
    const taken = ADDED_FIELDS.find((name) => name in module);
    if (taken === undefined) continue;
    throw new TypeError(
      `quantizeModel: a ${className} has a field named '${taken}', which a quantised layer needs ` +
        'for itself. Rename it, or leave the layer out with a filter.',
    );
  }
}

/** The caller releases the result's storage. */
function pack({ weights }: Tie, format: QuantizationFormat): View {
  return withTemporaries(() => {
    const packed = quantize(weights[0].view, format);
    packed.storage.retain();
    return packed;
  });
}

/** No user's code runs here, and nothing can fail. */
function commit({ weights, layers }: Tie, packed: View, format: QuantizationFormat): void {
  const { dtype } = weights[0].view;
  for (const weight of weights) {
    weight.grad = undefined;
    weight.requiresGrad = false;
    for (const holder of weight.holders ?? []) holder.dropState?.();
    weight.rebind(packed);
  }
  for (const state of layers) {
    const layer = state.module;
    const { prototype } = layer instanceof Embedding ? QuantizedEmbedding : QuantizedLinear;
    Object.assign(Object.setPrototypeOf(layer, prototype), { format });
    if (layer instanceof QuantizedEmbedding) addDTypeBuffer(layer, dtype);
    state.invalidate('weight');
  }
}

/**
 * Turns each `Linear` and `Embedding` whose rows are a multiple of 32 long into a `QuantizedLinear`
 * or a `QuantizedEmbedding`, all or nothing, and returns the model. A weight that is tied to anything
 * which stays in floating point stays so too. On an empty model it costs nothing.
 */
export function quantizeModel<M extends Module>(model: M, options: QuantizeOptions): M {
  const caller = 'quantizeModel';
  checkArity(caller, arguments, 2);
  const root = stateOf(model);
  checkOptions(caller, options, ['format', 'filter']);
  const format = formatIn(caller, options);
  if (options.filter !== undefined) checkFunction(caller, 'filter', options.filter);
  checkIdle(root, caller);
  const ties = withLock(root, () => chooseWeights(root, options.filter));
  checkCanChange(root, ties);

  const packed: View[] = [];
  try {
    for (const tie of ties) packed.push(pack(tie, format));
    ties.forEach((tie, index) => commit(tie, packed[index], format));
  } catch (error) {
    throw error instanceof OutOfMemoryError
      ? new OutOfMemoryError(error, OUT_OF_MEMORY_REMEDY)
      : error;
  } finally {
    for (const { storage } of packed) storage.release();
  }
  return model;
}
