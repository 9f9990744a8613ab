/** Writing files so that a crash or a full disk leaves what was there before whole. */
import { closeSync, fchmodSync, fsync, lstatSync, openSync, writeFile } from 'node:fs';
import { open, stat, unlink } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { CheckpointError } from '../core/errors';
import { IS_WINDOWS } from '../core/system';
import { ifPossible, ifPossibleSync, translateFileError } from './file-errors';
import { LockedFile, removeAbandoned } from './locked-file';
import { renameOver } from './open-files';
import type { ResolvedPath } from './paths';

/** Each chunk is written before the next is asked for. */
export type Chunks = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

const PERMISSION_BITS = 0o777;

/** Makes a folder's renames and removals durable, on the file systems that can. */
export async function syncFolder(folder: string): Promise<void> {
  // Windows refuses to sync a folder that is open for reading.
  if (IS_WINDOWS) return;
  const handle = await ifPossible(open(folder, 'r'));
  if (!handle) return;
  await ifPossible(handle.sync());
  await ifPossible(handle.close());
}

export async function writeChunks(descriptor: number, chunks: Chunks): Promise<void> {
  for await (const chunk of chunks) await promisify(writeFile)(descriptor, chunk);
}

/** The permissions that a file's replacement inherits. */
export async function permissionsOf(path: string): Promise<number | undefined> {
  const stats = await ifPossible(stat(path));
  return stats?.isFile() ? stats.mode & PERMISSION_BITS : undefined;
}

async function writeToDisk(descriptor: number, chunks: Chunks, mode?: number): Promise<void> {
  // The umask may have cleared some of the bits.
  if (mode !== undefined) ifPossibleSync(() => fchmodSync(descriptor, mode));
  await writeChunks(descriptor, chunks);
  await promisify(fsync)(descriptor);
}

/** Writes a new file through to the disk. */
export async function createFile(path: string, chunks: Chunks, mode?: number): Promise<void> {
  const descriptor = openSync(path, 'wx', mode);
  try {
    await writeToDisk(descriptor, chunks, mode);
  } finally {
    closeSync(descriptor);
  }
}

/** A rename would put a file in the place of anything, also of a pipe or a device. */
export function checkReplaceable({ given, entry }: ResolvedPath): void {
  const stats = ifPossibleSync(() => lstatSync(entry));
  // /dev/stdout and its like are links that the whole system relies on.
  if (!stats || stats.isFile() || (stats.isSymbolicLink() && dirname(entry) !== '/dev')) return;
  const kind = stats.isDirectory() ? 'a directory' : 'a pipe, a socket or a device';
  throw new CheckpointError({
    file: given,
    reason: `it cannot be written: it is ${kind}, not a regular file`,
    remedy: 'Give the path of a file.',
  });
}

/** Writes under a temporary name, syncs, and then renames over `path` in one step. */
export async function replaceFile(path: ResolvedPath, chunks: Chunks): Promise<void> {
  const folder = dirname(path.entry);
  checkReplaceable(path);
  // What a killed save left may be what has filled the disk.
  await removeAbandoned(folder);
  let temporary: LockedFile | undefined;
  try {
    const mode = await permissionsOf(path.entry);
    temporary = LockedFile.create(folder, 'tmp', mode);
    await writeToDisk(temporary.descriptor, chunks, mode);
    await renameOver(temporary.path, path.entry, () => checkReplaceable(path));
  } catch (error) {
    if (temporary) await ifPossible(unlink(temporary.path));
    throw translateFileError(path.given, 'written', error);
  } finally {
    temporary?.close();
  }
  await syncFolder(folder);
}
