/** Turns the operating system's errors into `CheckpointError`s. */
import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import { CheckpointError } from '../core/errors';
import { IS_WINDOWS } from '../core/system';
import { escapeText } from '../core/text';

const CLOSE_OTHERS = 'Close the program that has the file open, or use another path.';

const WINDOWS_REMEDIES = {
  ENOENT: 'Check the path, and that its folder exists. A name cannot hold any of <>:"|?*.',
  EPERM: `${CLOSE_OTHERS} If none has, check the permissions of the file and its folder.`,
  EBUSY: CLOSE_OTHERS,
  EMFILE: 'Close some files.',
  ENOSYS: "Deno cannot hand a file to an addon here. Pass the file's bytes, or use Node or Bun.",
};

const REMEDIES: Readonly<Partial<Record<string, string>>> = {
  ENOENT: 'Check the path, and that its folder exists.',
  EACCES: 'Check the permissions of the file and its folder.',
  EPERM: 'Check the permissions of the file and its folder.',
  EROFS: 'Choose a folder that can be written to.',
  ENOSPC: 'Free some space on the disk.',
  EDQUOT: 'Free some space on the disk.',
  EFBIG: 'Save smaller files, with maxShardSize.',
  EISDIR: 'Give the path of a file.',
  ENOTDIR: 'Check the path: a part of it is a file, where a folder is needed.',
  ELOOP: 'Mend the symbolic links, which lead in a circle.',
  EMFILE: 'Close some files, or raise the limit with ulimit -n.',
  ...(IS_WINDOWS && WINDOWS_REMEDIES),
};

/** The code of an error from `node:fs`, such as `ENOENT`. Any other error has none. */
export function systemCodeOf(error: unknown): string | undefined {
  const { syscall, code } = Object(error) as NodeJS.ErrnoException;
  return syscall === undefined ? undefined : code;
}

/** Node's number for C's `errno`. It is the negative, except on Windows. */
export function nodeErrnoOf(errno: number): number {
  const numbers: Partial<Record<string, number>> = constants.errno;
  const match = [...getSystemErrorMap()].find(([, [code]]) => numbers[code] === errno);
  return match?.[0] ?? -errno;
}

/** `errno` is negative, as Node gives it. `action` completes "it cannot be". */
export function systemFailure(
  file: string,
  action: string,
  errno: number,
  cause?: unknown,
): CheckpointError {
  const [code, description] = getSystemErrorMap().get(errno) ?? [`${errno}`, 'unknown error'];
  const reason = `it cannot be ${action}: ${description} (${code})`;
  const remedy = REMEDIES[code] ?? 'Check the path and the disk, and try again.';
  return new CheckpointError({ file, reason, remedy, cause });
}

/** The public form of an error from `node:fs`. Any other error is returned as it is. */
export function translateFileError(file: string, action: string, error: unknown): unknown {
  if (systemCodeOf(error) === undefined) return error;
  const { errno = 0, path = '' } = error as NodeJS.ErrnoException;
  // An index chooses its shards' paths, and Node prints a cause's path as it is.
  return systemFailure(file, action, errno, escapeText(path) === path ? error : undefined);
}

/** For a step that may fail without harm: an error from `node:fs` gives undefined. */
export async function ifPossible<T>(step: Promise<T>): Promise<T | undefined> {
  try {
    return await step;
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return undefined;
  }
}

export function ifPossibleSync<T>(step: () => T): T | undefined {
  try {
    return step();
  } catch (error) {
    if (systemCodeOf(error) === undefined) throw error;
    return undefined;
  }
}
