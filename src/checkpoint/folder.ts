/**
 * Replaces the checkpoint in a folder so that, whenever the process dies, a reader finds the old one
 * or the new one whole. Readers take `model.safetensors` if it is there, and otherwise the index.
 * A lock on the folder keeps out the saves of other threads and processes meanwhile.
 */
import { randomBytes } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { link, lstat, readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { CheckpointError } from '../core/errors';
import { checkReplaceable, createFile, permissionsOf } from '../files/durable';
import { replaceFile, syncFolder, type Chunks } from '../files/durable';
import { ifPossible, translateFileError } from '../files/file-errors';
import { LockedFile, removeAbandoned } from '../files/locked-file';
import { removeFile } from '../files/open-files';
import { pathInside, resolvePath, type ResolvedPath } from '../files/paths';
import { WatchedFile } from '../files/watched-file';
import type { View } from '../runtime/view';
import { checkNotStreamedFrom, inCallOrder } from '../safetensors/destination';
import {
  INDEX_FILE_NAME,
  isCheckpointName,
  SHARD_NAME,
  SINGLE_FILE_NAME,
} from '../safetensors/format';
import { checkJsonLimits } from '../safetensors/json-limits';
import { readIndex } from '../safetensors/shards';
import type { Snapshot } from '../safetensors/snapshot';
import { contentsOf, type Metadata } from '../safetensors/writer';

export type Shard = ReadonlyMap<string, View>;

/** Fills each shard in turn. A tensor larger than `maxBytes` gets one to itself. */
export function splitIntoShards(views: Shard, maxBytes: number): Shard[] {
  let shard = new Map<string, View>();
  const shards = [shard];
  let bytes = 0;
  for (const [key, view] of views) {
    if (bytes > 0 && view.nbytes > 0 && bytes + view.nbytes > maxBytes) {
      shards.push((shard = new Map<string, View>()));
      bytes = 0;
    }
    shard.set(key, view);
    bytes += view.nbytes;
  }
  return shards;
}

function shardNames(count: number, tag?: string): string[] {
  const padded = (number: number) => String(number).padStart(5, '0');
  const ending = tag ? `.${tag}.safetensors` : '.safetensors';
  return Array.from(
    { length: count },
    (_, index) => `model-${padded(index + 1)}-of-${padded(count)}${ending}`,
  );
}

/** One save, which holds the folder's lock from start to end. */
class FolderSave {
  private readonly index: ResolvedPath;
  private readonly singleFile: ResolvedPath;

  constructor(
    private readonly folder: ResolvedPath,
    private readonly lock: LockedFile,
    private readonly shards: readonly Shard[],
    private readonly contents: (file: string, shard: Shard) => Chunks,
  ) {
    this.index = pathInside(folder, INDEX_FILE_NAME);
    this.singleFile = pathInside(folder, SINGLE_FILE_NAME);
  }

  async run(): Promise<void> {
    const names = (await readdir(this.folder.real)).filter(isCheckpointName);
    const replaced = names.map((name) => pathInside(this.folder, name));
    replaced.forEach(checkReplaceable);
    checkNotStreamedFrom(
      replaced,
      this.shards.flatMap((shard) => [...shard.values()]),
    );
    await this.removeLeftovers(names);

    if (this.shards.length > 1) await this.writeShards();
    else await this.writeSingleFile();
  }

  /** It comes first, since what killed saves left may be what has filled the disk. */
  private async removeLeftovers(names: readonly string[]): Promise<void> {
    await removeAbandoned(this.folder.real);
    const tagged = names.filter((name) => SHARD_NAME.exec(name)?.groups?.tag);
    if (tagged.length === 0) return;
    const shardOf = names.includes(INDEX_FILE_NAME)
      ? await WatchedFile.examine(this.index, readIndex).catch(() => undefined)
      : new Map<string, string>();
    // An index that cannot be read just now may name any of them.
    if (!shardOf) return;
    const inUse = new Set(Array.from(shardOf.values(), (name) => basename(name)));
    await this.remove(tagged.filter((name) => !inUse.has(name)));
  }

  private async writeSingleFile(): Promise<void> {
    await replaceFile(this.singleFile, this.contents(this.singleFile.given, this.shards[0]));
    // The save has succeeded by now. An index that cannot be removed keeps its shards.
    await ifPossible(this.removeIfPresent(this.index).then(() => this.removeShardsExcept([])));
  }

  private async writeShards(): Promise<void> {
    const { folder, shards } = this;
    // The old shards may have the usual names, and must stay until the index has stopped naming them.
    const tagged = shardNames(shards.length, `${process.pid}-${randomBytes(4).toString('hex')}`);
    const mode = await permissionsOf(this.index.entry);
    try {
      for (const [index, name] of tagged.entries()) {
        const { given, entry } = pathInside(folder, name);
        await createFile(entry, this.contents(given, shards[index]), mode);
      }
      await this.writeIndex(tagged);
    } catch (error) {
      await this.remove(tagged);
      throw error;
    }
    await this.removeIfPresent(this.singleFile);
    await syncFolder(folder.real);

    await this.removeShardsExcept(tagged);
    await this.removeShardsExcept(await this.adoptUsualNames(tagged));
  }

  /**
   * Gives the shards their usual names. Each has both for a while, so that either index is valid. A
   * file system without hard links keeps the tagged names, which every reader takes from the index.
   */
  private async adoptUsualNames(tagged: string[]): Promise<string[]> {
    const usual = shardNames(tagged.length);
    try {
      for (const [index, name] of usual.entries()) {
        await link(join(this.folder.real, tagged[index]), join(this.folder.real, name));
      }
      await this.writeIndex(usual);
    } catch {
      return tagged;
    }
    return usual;
  }

  private async writeIndex(names: readonly string[]): Promise<void> {
    const weightMap: [string, string][] = [];
    let totalSize = 0;
    this.shards.forEach((shard, index) => {
      for (const [key, view] of shard) {
        weightMap.push([key, names[index]]);
        totalSize += view.nbytes;
      }
    });
    const index = {
      metadata: { total_size: totalSize },
      weight_map: Object.fromEntries(weightMap),
    };
    const text = Buffer.from(`${JSON.stringify(index, undefined, 2)}\n`);
    checkJsonLimits(this.index.given, 'the index', text, 'Save the model in parts.');

    await syncFolder(this.folder.real);
    if (!this.lock.isInPlace()) {
      const reason = 'the folder was moved or emptied during the save';
      throw new CheckpointError({ file: this.folder.given, reason, remedy: 'Save again.' });
    }
    await replaceFile(this.index, [text]);
  }

  private async removeShardsExcept(kept: readonly string[]): Promise<void> {
    const keptNames = new Set(kept);
    const names = (await ifPossible(readdir(this.folder.real))) ?? [];
    // If the folder has been moved, the files at its old path are someone else's.
    if (!this.lock.isInPlace()) return;
    await this.remove(names.filter((name) => SHARD_NAME.test(name) && !keptNames.has(name)));
  }

  private async removeIfPresent({ entry }: ResolvedPath): Promise<void> {
    if (await ifPossible(lstat(entry))) await removeFile(entry);
  }

  private async remove(names: readonly string[]): Promise<void> {
    for (const name of names) await ifPossible(removeFile(join(this.folder.real, name)));
  }
}

/** One shard is written as `model.safetensors`, with no index, as transformers does. */
export async function replaceFolder(
  path: ResolvedPath,
  shards: readonly Shard[],
  metadata: Metadata,
  snapshot: Snapshot,
): Promise<void> {
  const contents = (file: string, shard: Shard) => contentsOf(file, shard, metadata, snapshot);
  try {
    // At once, so that the next call finds the same folder under any of its names.
    mkdirSync(path.real, { recursive: true });
    const folder = { ...resolvePath(path.real), given: path.given };
    await inCallOrder(folder, SINGLE_FILE_NAME, async () => {
      const lock = await LockedFile.lockFolder(folder.real);
      try {
        await new FolderSave(folder, lock, shards, contents).run();
      } finally {
        lock.remove();
      }
    });
  } catch (error) {
    throw translateFileError(path.given, 'written', error);
  }
}
