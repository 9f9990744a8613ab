/** Which weights `quantizeModel` packs. A tie is packed as a whole, or not at all. */
import { isThenable } from '../core/checks';
import { isFloat } from '../core/dtype';
import { addTo } from '../core/lists';
import { BLOCK_VALUES } from '../core/quantization-format';
import { sameShape } from '../core/shape';
import { Embedding } from '../layers/embedding';
import { Linear } from '../layers/linear';
import { ownForwardOf } from '../module/forward';
import type { Module } from '../module/module';
import { Parameter } from '../module/parameter';
import { linksTo, withAncestors, type ModuleState } from '../module/state';
import { checkedModulesOf, distinct, modulesOf, tensorsOf } from '../module/tree';
import type { Storage } from '../runtime/storage';
import type { View } from '../runtime/view';
import type { Tensor } from '../tensor/tensor';

export type FloatLayer = Linear | Embedding;

/** Whether to quantise a layer. It gets the dotted path, such as `layers.0.mlp.up_proj`. */
export type LayerFilter = (path: string, layer: FloatLayer) => boolean;

/** The handles on one matrix, and the layers that hold them. */
export interface Tie {
  readonly weights: readonly Tensor[];
  readonly layers: ReadonlySet<ModuleState>;
}

/** A subclass, or a layer with a `forward` of its own, may need its weight as floats. */
function isQuantizable(module: Module): module is FloatLayer {
  const prototype = Reflect.getPrototypeOf(module);
  if (prototype !== Linear.prototype && prototype !== Embedding.prototype) return false;
  const { weight } = module as FloatLayer;
  if (ownForwardOf(module) || !(weight instanceof Parameter)) return false;
  const { dtype, shape } = weight;
  return isFloat(dtype) && shape.length === 2 && shape[1] > 0 && shape[1] % BLOCK_VALUES === 0;
}

/** A shared layer is chosen only if the filter accepts it under each of its names. */
function chooseLayers(root: ModuleState, filter: LayerFilter | undefined): Set<ModuleState> {
  const verdicts = new Map<ModuleState, boolean>();
  for (const { state, path } of checkedModulesOf(root, true)) {
    if (!isQuantizable(state.module)) continue;
    const verdict: unknown = filter ? filter(path, state.module) : true;
    if (isThenable(verdict)) {
      throw new TypeError('quantizeModel: the filter returned a promise. Make it synchronous.');
    }
    verdicts.set(state, Boolean(verdict) && verdicts.get(state) !== false);
  }
  // The filter may have changed a layer that it had accepted.
  const isChosen = (state: ModuleState) => verdicts.get(state) && isQuantizable(state.module);
  return new Set([...verdicts.keys()].filter(isChosen));
}

/** Groups the tensors whose stretches of one storage overlap. */
function overlappingGroups(tensors: readonly Tensor[]): Tensor[][] {
  const byStorage = new Map<Storage, Tensor[]>();
  for (const tensor of tensors) addTo(byStorage, tensor.view.storage, tensor);

  const groups: Tensor[][] = [];
  for (const sharing of byStorage.values()) {
    let end = 0;
    for (const tensor of sharing.sort((a, b) => a.view.offset - b.view.offset)) {
      const { offset, span } = tensor.view;
      if (offset >= end) groups.push([]);
      groups[groups.length - 1].push(tensor);
      end = Math.max(end, offset + span);
    }
  }
  return groups;
}

function isSameMatrix(a: View, b: View): boolean {
  return a.offset === b.offset && sameShape(a.shape, b.shape) && sameShape(a.strides, b.strides);
}

export function chooseWeights(root: ModuleState, filter: LayerFilter | undefined): Tie[] {
  const chosen = chooseLayers(root, filter);
  // `root` may be a part of a model, and be tied to the rest.
  const tops = [...withAncestors([root])].filter(
    ({ parents }) => !parents.some(({ owner }) => owner),
  );
  const entries = distinct(tensorsOf(tops.flatMap((top) => modulesOf(top))));
  const tensors = entries.map(({ tensor }) => tensor).filter(({ isDisposed }) => !isDisposed);

  return overlappingGroups(tensors).flatMap((weights) => {
    if (!weights.every(({ view }) => isSameMatrix(view, weights[0].view))) return [];
    const layers = new Set<ModuleState>();
    for (const { owner, key } of weights.flatMap(linksTo)) {
      if (!owner || owner.disposed) continue;
      if (key !== 'weight' || !chosen.has(owner)) return [];
      layers.add(owner);
    }
    return layers.size > 0 ? [{ weights, layers }] : [];
  });
}
