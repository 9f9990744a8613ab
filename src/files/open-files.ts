/**
 * Renaming and removing files that someone has open. Only Windows refuses that: always if the holder
 * does not allow it, as a virus scanner or Python may not, and else only for a rename's target.
 */
import { lstatSync, renameSync, unlinkSync } from 'node:fs';
import { rename, unlink } from 'node:fs/promises';
import { dirname, toNamespacedPath } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CheckpointError } from '../core/errors';
import { IS_WINDOWS } from '../core/system';
import { renameOverOpenFile } from '../runtime/file-calls';
import { ifPossible, ifPossibleSync, systemCodeOf } from './file-errors';
import { uniquePathIn } from './paths';

/** A lack of permission gives the same codes, and so is reported only after the wait. */
const REFUSALS: readonly unknown[] = ['EPERM', 'EACCES', 'EBUSY'];

const RETRY_MS = 50;

/** Ten seconds, in which a virus scanner gets through a large file. */
const MAX_RETRIES = 200;

/** Half a second, for a read under way to end, before a rename is tried in two steps. */
const ATOMIC_RETRIES = 10;

function isRefusal(error: unknown): boolean {
  return IS_WINDOWS && REFUSALS.includes(systemCodeOf(error));
}

/** Repeats a step while a file that is open may be what stops it. The first try is made at once. */
export async function retryWhileOpen<T>(step: (retries: number) => T | Promise<T>): Promise<T> {
  for (let retries = 0; ; retries++) {
    try {
      return await step(retries);
    } catch (error) {
      if (!isRefusal(error) || retries === MAX_RETRIES) throw error;
    }
    await sleep(RETRY_MS);
  }
}

function exists(path: string): boolean {
  return lstatSync(path, { throwIfNoEntry: false }) !== undefined;
}

function putBack(aside: string, path: string): void {
  try {
    // Another save may have taken the name meanwhile.
    if (exists(path)) unlinkSync(aside);
    else renameSync(aside, path);
  } catch (cause) {
    const reason = `it cannot be written, and its old contents are now in ${aside}`;
    throw new CheckpointError({ file: path, reason, remedy: 'Rename that file back.', cause });
  }
}

/** A crash between the two renames leaves the old file whole, under a name that is never cleared. */
function renameInTwoSteps(from: string, to: string): void {
  // This changes nothing, but is refused if `from` is what cannot be moved.
  renameSync(from, from);
  const aside = uniquePathIn(dirname(to), 'old');
  renameSync(to, aside);
  try {
    renameSync(from, to);
  } catch (error) {
    putBack(aside, to);
    throw error;
  }
  ifPossibleSync(() => unlinkSync(aside));
}

/** Replaces the file `to`, or leaves both as they were. `check` runs before each try. */
export function renameOver(from: string, to: string, check: () => void): Promise<void> {
  return retryWhileOpen(async (retries) => {
    check();
    try {
      await rename(from, to);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      // NTFS can do this. FAT and network drives cannot.
      if (renameOverOpenFile(toNamespacedPath(from), toNamespacedPath(to))) return;
      if (retries < ATOMIC_RETRIES || !exists(to)) throw error;
      renameInTwoSteps(from, to);
    }
  });
}

/** Frees the name at once. On Windows a removed file may keep its name until it is closed. */
export async function removeFile(path: string): Promise<void> {
  if (!IS_WINDOWS) return unlink(path);
  const aside = uniquePathIn(dirname(path), 'tmp');
  await retryWhileOpen(() => rename(path, aside));
  await ifPossible(unlink(aside));
}
