/** `loadModel`: its options, and the order of its steps. */
import { checkArity } from '../core/arguments';
import { checkBoolean, checkFunction } from '../core/checks';
import { CPU, META } from '../core/device';
import { parseLoadOptions, type LoadOptions } from '../core/load-options';
import type { Target } from '../core/target';
import { WatchedFile } from '../files/watched-file';
import { checkIdle, enqueue } from '../module/lock';
import type { Module } from '../module/module';
import { checkCastTarget } from '../module/move';
import { stateOf, type ModuleState } from '../module/state';
import { resultOf, type LoadResult } from '../module/state-keys';
import type { TreeTensor } from '../module/tree';
import { checkDispatchOptions, dispatchLocked } from '../offloading/dispatch';
import { resolveOffloadDir } from '../offloading/offload-file';
import type { DeviceMap, MaxMemory } from '../planning/device-map';
import { checkTransferOptions, TRANSFER_OPTIONS } from '../runtime/copy';
import type { TransferOptions, TransferProgress } from '../runtime/copy';
import { freeingInBackground } from '../runtime/background-free';
import type { View } from '../runtime/view';
import { locateCheckpoint } from '../safetensors/open-checkpoint';
import { LoadPlan, type LoadRequest } from './load-plan';
import { loadOntoTarget } from './load-transaction';
import { matchCheckpoint } from './match';
import { openValues, splitProgress } from './open-values';
import type { CheckpointSource } from './source';

/**
 * The options of `loadModel`. Without `device` or `dtype`, each tensor keeps the model's. Write
 * `LoadModelOptions<'auto'>` to allow `dtype: 'auto'`.
 */
export interface LoadModelOptions<Auto extends 'auto' = never>
  extends LoadOptions<Auto>, TransferOptions {
  /** Dispatches the model as it loads, as `dispatchModel` does. `'auto'` plans the map. */
  deviceMap?: DeviceMap | 'auto';
  /** With `deviceMap`: how much of each device the weights may take. */
  maxMemory?: MaxMemory;
  /** With `deviceMap`: a folder for weights that are bound for disk and are not in the checkpoint. */
  offloadDir?: string | URL;
  /** With `deviceMap`: whether `forward` records gradients, as for `dispatchModel`. */
  trainable?: boolean;
  /** Whether a missing or an unexpected key is an error. It is unless told. */
  strict?: boolean;
  /** Gives the model's key for one of the file's, or `undefined` to skip it. */
  mapKey?: (fileKey: string) => string | undefined;
  /**
   * Overwrites the weights where they are, which needs no room for a second set. A failure can then
   * leave some overwritten, and its error says which.
   */
  inPlace?: boolean;
}

const MAP_OPTIONS = ['deviceMap', 'maxMemory', 'offloadDir', 'trainable'] as const;
const OTHER_OPTIONS = [...MAP_OPTIONS, 'strict', 'mapKey', 'inPlace', ...TRANSFER_OPTIONS];

function checkMapOptions(options: LoadModelOptions<'auto'>): void {
  const { deviceMap, device, inPlace } = options;
  if (deviceMap === undefined) {
    const stray = MAP_OPTIONS.find((name) => options[name] !== undefined);
    if (!stray) return;
    throw new TypeError(`loadModel: ${stray} does nothing without a map. Add deviceMap: 'auto'.`);
  }
  if (device !== undefined || inPlace) {
    const other = inPlace ? 'inPlace' : 'device';
    throw new TypeError(`loadModel: deviceMap and ${other} both say where weights go. Pass one.`);
  }
  checkDispatchOptions('loadModel', { ...options, deviceMap });
}

function checkLoadOptions(options: LoadModelOptions<'auto'>): Target {
  const target = parseLoadOptions('loadModel', options, OTHER_OPTIONS);
  checkCastTarget('loadModel', target);
  checkTransferOptions('loadModel', options);
  const { strict = true, inPlace = false, mapKey } = options;
  checkBoolean('loadModel', 'strict', strict);
  checkBoolean('loadModel', 'inPlace', inPlace);
  if (mapKey !== undefined) checkFunction('loadModel', 'mapKey', mapKey);
  checkMapOptions(options);
  if (target.device === META) {
    throw new TypeError("loadModel: meta holds no data. Load to 'cpu' or to a GPU.");
  }
  return target;
}

/** With a map the places are not known yet, and a load in place reads from the host. */
function packingDevice({ device }: Target, { deviceMap, inPlace }: LoadModelOptions<'auto'>) {
  return ({ tensor }: TreeTensor) =>
    deviceMap !== undefined || inPlace ? CPU : (device ?? tensor.device);
}

/** Lets the weights that stay in the checkpoint outlive a `touch` or a `chmod` of it. */
async function watchOffloaded({ match, values }: LoadRequest): Promise<void> {
  const readsFromFile = ({ tensor, path }: TreeTensor) => {
    const { storage } = values.get(path) as View;
    return !!storage.file && !tensor.isDisposed && tensor.view.storage === storage;
  };
  const offloaded = match.entries.filter(readsFromFile);
  const views = offloaded.map(({ path }) => values.get(path) as View);
  await WatchedFile.recordChecksums(views, () => offloaded.some(readsFromFile));
}

/** Values that a source copied into host memory may be adopted as they are, with nothing to transfer. */
function countingCopies(report: (progress: TransferProgress) => void, request: LoadRequest) {
  const views = request.match.entries.map(({ path }) => request.values.get(path) as View);
  const copied = views.reduce((sum, view) => sum + (view.storage.file ? 0 : view.nbytes), 0);
  return (progress: TransferProgress) =>
    report(progress.totalBytes > 0 ? progress : { bytes: copied, totalBytes: copied });
}

/** Runs the transaction of a move or of a dispatch. The caller holds the tree's lock. */
async function load(request: LoadRequest, options: LoadModelOptions<'auto'>, signal: AbortSignal) {
  const { deviceMap, maxMemory, offloadDir, trainable } = options;
  const onProgress = options.onProgress && countingCopies(options.onProgress, request);
  const plan = new LoadPlan(request);
  try {
    const warn = await plan.compareValues(signal);
    await plan.readShared(signal);
    if (deviceMap === undefined) {
      await loadOntoTarget(request, plan, signal, onProgress);
    } else {
      const placing = { deviceMap, maxMemory, offloadDir, trainable, dtype: request.target.dtype };
      const dispatch = { operation: 'loadModel', ...placing, newValues: plan };
      await dispatchLocked(request.root, dispatch, { signal, onProgress });
    }
    warn();
  } finally {
    await freeingInBackground(() => plan.release());
  }
  await watchOffloaded(request);
}

/** `loadModel` for a checkpoint of any format. `openSource` is called once the tree is claimed. */
export function loadFromSource(
  root: ModuleState,
  openSource: () => Promise<CheckpointSource>,
  target: Target,
  options: LoadModelOptions<'auto'>,
): Promise<LoadResult> {
  const { strict = true, inPlace = false, mapKey } = options;
  const takesFileDTypes = options.dtype === 'auto';
  checkIdle(root, 'loadModel');

  return enqueue(root, options.signal, async (signal) => {
    const source = await openSource();
    signal.throwIfAborted();
    const match = matchCheckpoint(root, source, { strict, mapKey });
    const values = new Map<string, View>();
    const progress = splitProgress(match, options.onProgress);
    try {
      await openValues(match, values, {
        deviceFor: packingDevice(target, options),
        offloadDir: options.offloadDir,
        signal,
        onBytes: progress.whilePacking,
      });
      const request = { root, file: source.name, match, values, target, takesFileDTypes, inPlace };
      await load(request, { ...options, onProgress: progress.afterwards }, signal);
    } finally {
      await freeingInBackground(() => values.forEach(({ storage }) => storage.release()));
    }
    return resultOf(match);
  });
}

/**
 * Loads a safetensors file, a shard index, a folder with either, or a file's bytes into a model,
 * straight to its devices. An empty model goes to the CPU unless told. Headers, keys, shapes and
 * capacity are checked before any change, and like a move it is all or nothing and runs the hooks.
 */
export async function loadModel(
  model: Module,
  path: string | URL | Uint8Array,
  options: LoadModelOptions<'auto'> = {},
): Promise<LoadResult> {
  checkArity('loadModel', arguments, 3);
  const root = stateOf(model);
  const target = checkLoadOptions(options);
  const openSource = locateCheckpoint('loadModel', path, options.variant);
  const offloadDir = resolveOffloadDir('loadModel', options.offloadDir);
  return loadFromSource(root, openSource, target, { ...options, offloadDir });
}
