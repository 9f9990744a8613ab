/** The system's file locks, which Node does not offer. */
import { addon } from '../native/addon';

/** False if someone else has the lock, and undefined if the file system has no locks. */
export function tryLockFile(descriptor: number): boolean | undefined {
  return addon().tryLockFile(descriptor);
}
