/** The system's calls on files that Node does not offer. */
import { addon } from '../native/addon';

/** False if someone else has the lock, and undefined if the file system has no locks. */
export function tryLockFile(descriptor: number): boolean | undefined {
  return addon().tryLockFile(descriptor);
}

/** Replaces `to` in one step even while it is open. False if that is refused. */
export function renameOverOpenFile(from: string, to: string): boolean {
  return addon().renameOverOpenFile(from, to);
}
