/**
 * Paths, resolved once when a function is called, so that a later `chdir` or a link that is pointed
 * elsewhere cannot redirect work that is under way.
 */
import { randomBytes } from 'node:crypto';
import { realpathSync, type BigIntStats } from 'node:fs';
import { basename, dirname, join, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { show } from '../core/checks';
import { IS_WINDOWS } from '../core/system';
import { systemCodeOf } from './file-errors';

export interface ResolvedPath {
  /** As the user wrote it, for messages. */
  readonly given: string;
  /** Absolute, with all links followed except one at the end: what a save replaces. */
  readonly entry: string;
  /** Absolute, with all links followed: what a load reads. */
  readonly real: string;
}

const REPLACEMENT_CHARACTER = '\ufffd';

/** Windows takes either slash. */
function separatorAtEnd(path: string): string {
  return path.endsWith(sep) || path.endsWith('/') ? sep : '';
}

/** `path.join` would cancel `link/..`, which to the system is the parent of the link's target. */
function append(folder: string, name: string): string {
  if (!folder.split(sep).includes('..')) return join(folder, name);
  return folder.endsWith(sep) ? folder + name : folder + sep + name;
}

/** Resolves the part that exists, and keeps the rest, whose first use gives the system's error. */
function realPathOf(path: string): string {
  const ending = separatorAtEnd(path);
  const rest: string[] = [];
  for (let head = path; ; head = dirname(head)) {
    try {
      const real = realpathSync.native(head);
      // A name that is not UTF-8 has no string, so only the given spelling leads to it.
      if (real.includes(REPLACEMENT_CHARACTER)) return path;
      if (rest.length === 0) return real;
      return (real.endsWith(sep) ? real : real + sep) + rest.join(sep) + ending;
    } catch (error) {
      if (systemCodeOf(error) === 'ENAMETOOLONG' || head === dirname(head)) return path;
      rest.unshift(basename(head));
    }
  }
}

export function resolvePath(given: string): ResolvedPath {
  const name = basename(given) + separatorAtEnd(given);
  return { given, entry: append(realPathOf(dirname(given)), name), real: realPathOf(given) };
}

export function pathInside(folder: ResolvedPath, name: string): ResolvedPath {
  return { ...resolvePath(append(folder.real, name)), given: append(folder.given, name) };
}

/** The folder that holds the name, even if that is a link to a file elsewhere. */
export function folderOf({ given, entry }: ResolvedPath): ResolvedPath {
  return { given: dirname(given), entry: dirname(entry), real: dirname(entry) };
}

/** Equal for all names of one file or folder, including hard links and bind mounts. */
export function identityOf({ dev, ino }: BigIntStats): string {
  // On Windows some versions of Node give `stat` and `fstat` different numbers for one volume.
  return IS_WINDOWS ? `${ino}` : `${dev}:${ino}`;
}

/** A new name for a file of the library's own. Temporary files are hidden. */
export function uniquePathIn(folder: string, kind: 'tmp' | 'offload' | 'old'): string {
  const name = `module-device.${randomBytes(8).toString('hex')}.${kind}`;
  return join(folder, kind === 'tmp' ? `.${name}` : name);
}

export function checkPath(caller: string, path: unknown): ResolvedPath {
  const text = path instanceof URL && path.protocol === 'file:' ? fileURLToPath(path) : path;
  if (typeof text === 'string' && text !== '' && !text.includes('\0')) return resolvePath(text);
  throw new TypeError(`${caller}: ${show(path)} is not a path. Pass a string or a file: URL.`);
}
