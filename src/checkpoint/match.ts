/** Pairs the tensors of a checkpoint with those of a model, from the headers alone. */
import { isThenable, show } from '../core/checks';
import { CheckpointError } from '../core/errors';
import type { ModuleState } from '../module/state';
import { checkKeysAgree, checkShapeAgrees, matchKeys, type LoadResult } from '../module/state-keys';
import { supportedDTypeOf, type StoredTensor } from '../safetensors/reader';
import type { Checkpoint } from '../safetensors/shards';
import type { Tensor } from '../tensor/tensor';

export type KeyMapper = (fileKey: string) => string | undefined;

/** What one of the model's tensors is to be loaded from. */
export interface Pairing {
  readonly path: string;
  readonly stored: StoredTensor;
}

export type Pairings = ReadonlyMap<Tensor, Pairing>;

function byModelKey(checkpoint: Checkpoint, mapKey: KeyMapper): Map<string, StoredTensor> {
  const mapped = new Map<string, StoredTensor>();
  for (const [fileKey, stored] of checkpoint.tensors) {
    const key: unknown = mapKey(fileKey);
    if (key === undefined) continue;
    if (typeof key !== 'string') {
      throw new TypeError(
        `loadModel: mapKey gave ${isThenable(key) ? 'a promise' : show(key)} for ${fileKey}. ` +
          "Return the model's key, or undefined to skip it.",
      );
    }
    const rival = mapped.get(key);
    if (rival) {
      const reason = `mapKey gives the duplicate key ${key} for both ${rival.key} and ${fileKey}`;
      const remedy = 'Return undefined for one of them.';
      throw new CheckpointError({ file: checkpoint.path, key, reason, remedy });
    }
    mapped.set(key, stored);
  }
  return mapped;
}

export function pairTensors(
  root: ModuleState,
  checkpoint: Checkpoint,
  { strict, mapKey }: { strict: boolean; mapKey: KeyMapper | undefined },
): { pairings: Pairings; result: LoadResult } {
  const offered = mapKey ? byModelKey(checkpoint, mapKey) : checkpoint.tensors;
  const { entries, ...result } = matchKeys(root, new Set(offered.keys()));

  // A quantised checkpoint has other keys too, but its dtype is the cause worth naming.
  if (strict) {
    offered.forEach(supportedDTypeOf);
    checkKeysAgree(result, checkpoint.path);
  }

  const pairings = new Map<Tensor, Pairing>();
  for (const entry of entries) {
    const stored = offered.get(entry.path) as StoredTensor;
    supportedDTypeOf(stored);
    checkShapeAgrees(entry, stored.shape, stored.file.path);
    pairings.set(entry.tensor, { path: entry.path, stored });
  }
  return { pairings, result };
}

/** The error for a tensor that has no values, and would get none from the checkpoint. */
export function leftOnMeta(file: string, path: string, isPersistent: boolean): CheckpointError {
  const why = isPersistent ? 'it is missing' : 'it is not a parameter or a persistent buffer';
  return new CheckpointError({
    file,
    key: path,
    reason: `the load would leave ${path} on meta, with no data, since ${why}`,
    remedy: isPersistent
      ? 'Load a checkpoint that has it, or build that layer outside withEmptyWeights().'
      : "Build the model with withEmptyWeights(), which unlike to('meta') keeps buffers real. " +
        'What is computed from a parameter must be computed after the load.',
  });
}
