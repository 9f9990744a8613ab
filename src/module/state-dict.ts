/** Loading a state dict into a module: by copying in place, or by adopting its tensors. */
import { CPU, META } from '../core/device';
import { isFloat, type DType } from '../core/dtype';
import { CheckpointError } from '../core/errors';
import { denseCopy } from '../runtime/launch';
import { withTemporaries } from '../runtime/scope';
import type { View } from '../runtime/view';
import { writeInto } from '../tensor/ops/write';
import type { Tensor } from '../tensor/tensor';
import { checkTensorMap } from '../tensor/tensor-map';
import { publishTransfer } from '../tensor/transfer';
import { checkIdle } from './lock';
import { findChangedValues } from './load-warnings';
import type { Destination } from './plan';
import type { ModuleState } from './state';
import {
  checkKeysAgree,
  checkShapeAgrees,
  matchKeys,
  resultOf,
  type LoadResult,
} from './state-keys';
import { relocate } from './transaction';
import { keepsDType, type TreeTensor } from './tree';

function checkCopy(entry: TreeTensor, source: Tensor): void {
  const { tensor, path: key } = entry;
  checkShapeAgrees(entry, source.view);
  if (source.view.storage.lacksData) {
    const reason = `${key} is on meta and has no data`;
    throw new CheckpointError({ key, reason, remedy: 'Take it from a model that has weights.' });
  }
  if (tensor.view.storage.file) {
    const reason = `the model's ${key} is offloaded to disk, and cannot be written in place`;
    const remedy = "Use loadModel(), or gather the model with to('cpu') first.";
    throw new CheckpointError({ key, reason, remedy });
  }
  if (tensor.device === META && tensor.numel > 0) {
    const reason = `the model's ${key} is on meta, where a copy in place would leave it empty`;
    const remedy = 'Pass assign: true, or fill the model with loadModel().';
    throw new CheckpointError({ key, reason, remedy });
  }
  if (tensor.view.repeatsElements) {
    const reason = `the model's ${key} is an expanded view, which cannot be written to`;
    throw new CheckpointError({ key, reason, remedy: 'Build it with contiguous().' });
  }
}

type StateDict = ReadonlyMap<string, Tensor>;
type KeyMatch = ReturnType<typeof matchKeys>;

/** Looks for values that the load would change. The result gives the warnings. */
function compareValues(
  given: readonly TreeTensor[],
  stateDict: StateDict,
  dtypeOf: (tensor: Tensor) => DType,
) {
  const values = given.map(({ path, tensor }) => {
    const other = stateDict.get(path) as Tensor;
    const source = other.isDisposed || other.view.storage.lacksData ? undefined : other.view;
    return { key: path, target: tensor.view, dtype: dtypeOf(tensor), source };
  });
  const steps = findChangedValues('State dict', values);
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
  }
}

function copyInPlace(match: KeyMatch, stateDict: StateDict): void {
  const startedAt = performance.now();
  const copies = match.entries.map((entry) => {
    const source = stateDict.get(entry.path) as Tensor;
    checkCopy(entry, source);
    return { target: entry.tensor.view, source: source.view };
  });

  const warn = compareValues(match.given, stateDict, ({ dtype }) => dtype);
  const needed = copies.filter(({ target, source }) => target !== source);
  const overwritten = new Set(needed.map(({ target }) => target.storage));
  for (const storage of overwritten) storage.checkWrite();
  withTemporaries(() => {
    // A value may be a handle on another of the model's tensors, which an earlier copy would spoil.
    const sources = needed.map(({ source }) =>
      overwritten.has(source.storage) ? denseCopy(source) : source,
    );
    needed.forEach(({ target }, index) => withTemporaries(() => writeInto(target, sources[index])));
  });
  const requests = needed.map(({ source, target }) => ({ view: source, backend: target.backend }));
  publishTransfer(requests, startedAt);
  warn();
}

function checkAssignment(entry: TreeTensor, source: Tensor): void {
  const { tensor, path: key } = entry;
  checkShapeAgrees(entry, source.view);
  if (!tensor.requiresGrad || isFloat(source.dtype)) return;
  throw new CheckpointError({
    key,
    reason: `${key} is ${source.dtype}, and the model's requires a gradient`,
    remedy: 'Cast it to a floating-point dtype, or set requiresGrad to false.',
  });
}

/** A move in which each tensor's destination is the storage of its new value. */
function assign(root: ModuleState, match: KeyMatch, stateDict: StateDict): void {
  const sources = new Map<Tensor, View>();
  for (const entry of match.entries) {
    const source = stateDict.get(entry.path) as Tensor;
    checkAssignment(entry, source);
    sources.set(entry.tensor, source.view);
  }
  // Tensors that only share a storage come apart, so only a tie can lose a value.
  const ties = match.given.filter(({ tensor }) => tensor.holders?.length !== 1);
  const warn = compareValues(ties, stateDict, (tensor) => (sources.get(tensor) as View).dtype);

  // A packed table's `_dummy` holds the dtype of its results, and follows the float parameters.
  const assignedLayers = new Set(match.given.map(({ owner }) => owner));
  const floatDType = match.entries
    .filter(({ role }) => role === 'parameter')
    .map(({ tensor }) => (sources.get(tensor) as View).dtype)
    .find(isFloat);

  const destinationOf = ({ tensor, role, path, owner, key }: TreeTensor): Destination => {
    const source = sources.get(tensor);
    // A weight of a dispatched model may be in a file, where this model could not use it.
    if (source)
      return {
        device: source.storage.file ? CPU : source.backend.device,
        dtype: source.dtype,
        source,
      };
    const { device } = (role === 'dummy' ? stateDict.get(path) : undefined) ?? tensor;
    const follows = role === 'dummy' && assignedLayers.has(owner) && !keepsDType(owner, key, role);
    const dtype = (follows ? floatDType : undefined) ?? tensor.dtype;
    return { device, dtype, execution: tensor.execution };
  };

  // A value may be another of the model's tensors, whose storage the commit would free.
  for (const { storage } of sources.values()) storage.retain();
  try {
    relocate(root, {
      operation: 'loadStateDict',
      outOfMemoryRemedy:
        'The model is as it was. Free some memory for its gradients and optimizer state.',
      dtype: undefined,
      destinationOf,
    });
  } finally {
    for (const { storage } of sources.values()) storage.release();
  }
  warn();
}

export function loadStateDict(
  root: ModuleState,
  stateDict: StateDict,
  options: { strict: boolean; assign: boolean },
): LoadResult {
  checkIdle(root, 'loadStateDict');
  checkTensorMap('loadStateDict', stateDict);
  const match = matchKeys(root, new Set(stateDict.keys()));
  if (options.strict) checkKeysAgree(root, match);

  if (options.assign) assign(root, match, stateDict);
  else copyInPlace(match, stateDict);
  return resultOf(match);
}
