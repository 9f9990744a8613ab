/** Opens a checkpoint's tensors in the form that the model holds them in. */
import { CheckpointError } from '../core/errors';
import { areEqualAs, runWithPauses } from '../module/load-warnings';
import type { TreeTensor } from '../module/tree';
import type { TransferProgress } from '../runtime/copy';
import type { Storage } from '../runtime/storage';
import type { View } from '../runtime/view';
import type { CheckpointMatch } from './match';
import { WeightPacker, type PackingOptions } from './pack-weights';
import type { SourceTensor } from './source';

type OnProgress = (progress: TransferProgress) => void;

/** Packing comes first and the transaction second, under one count of the model's bytes. */
export function splitProgress(
  { entries, toPack }: CheckpointMatch,
  report: OnProgress | undefined,
) {
  if (!report || toPack.size === 0) return { whilePacking: undefined, afterwards: report };
  const bytesOf = (list: readonly TreeTensor[]) =>
    list.reduce((sum, { tensor }) => sum + tensor.nbytes, 0);
  const totalBytes = bytesOf(entries);
  const packed = bytesOf(entries.filter(({ path }) => toPack.has(path)));
  return {
    whilePacking: (bytes: number) => report({ bytes: Math.min(bytes, packed), totalBytes }),
    afterwards: (rest: TransferProgress) => {
      const share = rest.totalBytes > 0 ? rest.bytes / rest.totalBytes : 1;
      report({ bytes: packed + Math.floor(share * (totalBytes - packed)), totalBytes });
    },
  };
}

/** Fills `values` for each tensor that has a place in the model, and for the other names of a tie. */
export async function openValues(
  match: CheckpointMatch,
  values: Map<string, View>,
  options: PackingOptions,
): Promise<void> {
  const { signal } = options;
  const open = (path: string) => (match.stored.get(path) as SourceTensor).open(signal);
  const loaded = new Set(match.entries);
  const packer = new WeightPacker(values, options);
  /** By the model's storage, the key that was last packed for it. */
  const packedKeys = new Map<Storage, string>();

  /** A file may hold a tie's values twice, and they should take memory once. */
  async function sharesPacked(path: string, earlierPath: string | undefined): Promise<boolean> {
    if (earlierPath === undefined) return false;
    const floats = values.get(path) as View;
    const earlier = await open(earlierPath);
    try {
      if (!(await runWithPauses(areEqualAs('float32', earlier, floats), signal))) return false;
    } finally {
      earlier.storage.release();
    }
    const packed = values.get(earlierPath) as View;
    packed.storage.retain();
    values.set(path, packed);
    floats.storage.release();
    return true;
  }

  for (const entry of match.given) {
    const { path, tensor } = entry;
    try {
      values.set(path, await open(path));
    } catch (error) {
      // Only the last name of a tie is loaded, so the others may have an unsupported dtype.
      if (loaded.has(entry) || !(error instanceof CheckpointError)) throw error;
    }
    const format = match.toPack.get(path);
    if (!format) continue;
    if (!(await sharesPacked(path, packedKeys.get(tensor.view.storage)))) {
      await packer.pack(entry, format);
    }
    packedKeys.set(tensor.view.storage, path);
  }
  await packer.spill();
}
