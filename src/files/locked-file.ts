/**
 * A file that its owner keeps open and locked. The system drops the lock when the owner's thread or
 * process ends, so anyone can tell a file in use from one that was left behind. A process id cannot
 * tell that: threads share one, containers repeat them, and they are reused.
 */
import { closeSync, constants, fchmodSync, fstatSync, lstatSync } from 'node:fs';
import { openSync, unlinkSync } from 'node:fs';
import { readdir, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CheckpointError } from '../core/errors';
import { IS_WINDOWS } from '../core/system';
import { tryLockFile } from '../runtime/file-calls';
import { ifPossible, ifPossibleSync, systemCodeOf } from './file-errors';
import { retryWhileOpen } from './open-files';
import { identityOf, uniquePathIn } from './paths';

const { O_CREAT, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_RDWR } = constants;

const FOLDER_LOCK_NAME = '.module-device.lock';
const LOCKED_NAME = /^\.?module-device\.(?:lock|[0-9a-f]{16}\.(?:tmp|offload))$/;

/** Version 0.1 did not lock its temporary files, and put its process id in their names. */
const UNLOCKED_TEMPORARY_NAME = /^\.module-device\.(\d{1,9})-[0-9a-f]{8}\.tmp$/;

const LONGEST_RETRY_MS = 50;
const DAY_MS = 24 * 60 * 60 * 1000;

/** NFS locks only a file that is open for writing, which another user's file may not allow. */
function openToLock(path: string, flags: number): number {
  const common = O_NOFOLLOW | O_NONBLOCK;
  try {
    return openSync(path, common | O_RDWR | flags);
  } catch (error) {
    const descriptor = ifPossibleSync(() => openSync(path, common | O_RDONLY));
    if (descriptor === undefined) throw error;
    return descriptor;
  }
}

export class LockedFile {
  private constructor(
    readonly path: string,
    readonly descriptor: number,
    /** False on a file system without locks. */
    private readonly isExclusive: boolean,
  ) {}

  /** A new, empty file under a name of its own. */
  static create(folder: string, kind: 'tmp' | 'offload', mode?: number): LockedFile {
    for (;;) {
      const path = uniquePathIn(folder, kind);
      // Someone else's clean-up may take the file in the moment before it is locked.
      const file = LockedFile.tryLock(path, openSync(path, 'wx+', mode));
      if (file) return file;
    }
  }

  /** Waits until no other thread or process has the folder. The first attempt is made at once. */
  static async lockFolder(folder: string): Promise<LockedFile> {
    const path = join(folder, FOLDER_LOCK_NAME);
    for (let delay = 1; ; delay = Math.min(2 * delay, LONGEST_RETRY_MS)) {
      // On Windows the last owner's file cannot be opened while it is being removed.
      const file = await retryWhileOpen(() => LockedFile.tryLockFolder(path));
      if (file) return file;
      await sleep(delay);
    }
  }

  static removeIfAbandoned(path: string): void {
    const file = LockedFile.tryLock(path, openToLock(path, 0));
    if (!file) return;
    // Without locks, only age says that a save is dead, and nothing says so of an offload file.
    const isOld = Date.now() - fstatSync(file.descriptor).mtimeMs > DAY_MS;
    if (file.isExclusive || (isOld && path.endsWith('.tmp'))) file.remove();
    else file.close();
  }

  private static tryLockFolder(path: string): LockedFile | undefined {
    // Windows has no O_NOFOLLOW, and the file behind a link would never be found in place.
    if (IS_WINDOWS && ifPossibleSync(() => lstatSync(path))?.isSymbolicLink()) {
      throw new CheckpointError({ file: path, reason: 'it is a link', remedy: 'Remove it.' });
    }
    const descriptor = openToLock(path, O_CREAT);
    const file = LockedFile.tryLock(path, descriptor);
    // Other users who may save here must be able to wait for it, whatever our umask.
    if (file && fstatSync(descriptor).nlink === 1)
      ifPossibleSync(() => fchmodSync(descriptor, 0o666));
    return file;
  }

  private static tryLock(path: string, descriptor: number): LockedFile | undefined {
    const isLocked = tryLockFile(descriptor);
    const file = new LockedFile(path, descriptor, isLocked === true);
    // The previous owner removes the file before it unlocks it.
    if (isLocked !== false && file.isInPlace()) return file;
    file.close();
    return undefined;
  }

  /** Whether its path still leads to it. */
  isInPlace(): boolean {
    const named = ifPossibleSync(() => lstatSync(this.path, { bigint: true }));
    const opened = ifPossibleSync(() => fstatSync(this.descriptor, { bigint: true }));
    return !!named && !!opened && identityOf(named) === identityOf(opened);
  }

  close(): void {
    ifPossibleSync(() => closeSync(this.descriptor));
  }

  /** Removes and closes it. What cannot be removed is left to the next `removeAbandoned`. */
  remove(): void {
    if (this.isInPlace()) ifPossibleSync(() => unlinkSync(this.path));
    this.close();
  }
}

function isRunning(pid: number): boolean {
  try {
    // Signal 0 is not sent: it only asks whether the process exists.
    return process.kill(pid, 0);
  } catch (error) {
    return systemCodeOf(error) === 'EPERM';
  }
}

/** Removes the temporary and offload files that dead threads and processes left in a folder. */
export async function removeAbandoned(folder: string): Promise<void> {
  for (const entry of (await ifPossible(readdir(folder, { withFileTypes: true }))) ?? []) {
    if (!entry.isFile()) continue;
    const pid = UNLOCKED_TEMPORARY_NAME.exec(entry.name)?.[1];
    if (pid && !isRunning(Number(pid))) await ifPossible(unlink(join(folder, entry.name)));
    if (LOCKED_NAME.test(entry.name)) {
      ifPossibleSync(() => LockedFile.removeIfAbandoned(join(folder, entry.name)));
    }
  }
}
