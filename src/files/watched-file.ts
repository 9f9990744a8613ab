/**
 * A file that is read now and perhaps again much later. It holds no descriptor, so nothing needs
 * closing: each read opens the path anew, and is refused if the contents have changed.
 *
 * An unchanged `stat` proves that they have not. After any other, checksums decide. While those
 * cover only samples, the file must also be the same one, with the same time of last write.
 */
import { closeSync, constants, fstatSync, openSync, statSync, type BigIntStats } from 'node:fs';
import { open, type FileHandle } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { sizeOf } from '../core/dtype';
import { CheckpointError } from '../core/errors';
import { addTo } from '../core/lists';
import { MIB } from '../core/size';
import { IS_WINDOWS } from '../core/system';
import type { SourceFile } from '../runtime/storage';
import type { View } from '../runtime/view';
import { blocksOf, bufferFor, checksumOf, matchesChecksums, samplesOf } from './checksums';
import type { ByteRange, Checksum } from './checksums';
import { ifPossible, nodeErrnoOf, systemCodeOf } from './file-errors';
import { systemFailure, translateFileError } from './file-errors';
import { identityOf, type ResolvedPath } from './paths';

/** Without O_NONBLOCK, opening a named pipe would wait for a writer. */
const READ_FLAGS = constants.O_RDONLY | constants.O_NONBLOCK;

/** A file's times come from a clock that may advance only this often. */
const CLOCK_TICK_MS = IS_WINDOWS ? 16 : 10;

/** The checksums of more than this are recorded in the background, so that no load waits long. */
const MAX_AWAITED_BYTES = 256 * MIB;

function looksUnwritten(a: BigIntStats, b: BigIntStats): boolean {
  return identityOf(a) === identityOf(b) && a.size === b.size && a.mtimeNs === b.mtimeNs;
}

function isSameVersion(a: BigIntStats, b: BigIntStats): boolean {
  return looksUnwritten(a, b) && a.ctimeNs === b.ctimeNs;
}

/** How long until a further write could not get the same time as the file's last change. */
function msToNextTick({ ctimeMs }: BigIntStats): number {
  const age = Date.now() - Number(ctimeMs);
  return Math.abs(age) <= CLOCK_TICK_MS ? CLOCK_TICK_MS + 1 - age : 0;
}

/** Fills `bytes`, and gives the part that was filled: less than all only where the file ends. */
async function readAt(handle: FileHandle, position: number, bytes: Buffer): Promise<Buffer> {
  let filled = 0;
  while (filled < bytes.length) {
    const { bytesRead } = await handle.read(
      bytes,
      filled,
      bytes.length - filled,
      position + filled,
    );
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return bytes.subarray(0, filled);
}

export type ReadBytes = (position: number, length: number) => Promise<Buffer>;

export class WatchedFile implements SourceFile {
  /** Set by an owner that keeps the file open. Reads then survive its renaming or removal. */
  ownersDescriptor: number | undefined;
  private checksums: Checksum[] = [];
  /** Whether the checksums cover every byte that may yet be read. */
  private isCovered = false;
  private sampling: Promise<void> | undefined;

  private constructor(
    readonly path: ResolvedPath,
    private version: BigIntStats,
  ) {}

  /** Takes the first look at a file. What `inspect` reads is of the version that is then watched. */
  static async examine<T>(
    path: ResolvedPath,
    inspect: (file: WatchedFile, read: ReadBytes) => Promise<T>,
  ): Promise<T> {
    try {
      const handle = await open(path.real, READ_FLAGS);
      try {
        const version = await handle.stat({ bigint: true });
        if (!version.isFile()) {
          const reason = 'it is not a regular file';
          const remedy = 'Give the path of a safetensors file, or its bytes as a Uint8Array.';
          throw new CheckpointError({ file: path.given, reason, remedy });
        }
        const delay = msToNextTick(version);
        if (delay > 0) await sleep(delay);
        const file = new WatchedFile(path, version);
        const result = await inspect(file, async (position, length) => {
          const bytes = await readAt(handle, position, Buffer.allocUnsafe(length));
          file.checksums.push(checksumOf(position, bytes));
          return bytes;
        });
        file.verify();
        return result;
      } finally {
        await handle.close();
      }
    } catch (error) {
      throw translateFileError(path.given, 'read', error);
    }
  }

  /**
   * Records checksums of the contiguous views that offloaded weights will be read from, while
   * `isInUse` holds.
   */
  static async recordChecksums(views: Iterable<View>, isInUse: () => boolean): Promise<void> {
    const parts = new Map<WatchedFile, ByteRange[]>();
    let totalBytes = 0;
    for (const { storage, numel } of views) {
      if (!(storage.file?.source instanceof WatchedFile)) continue;
      const nbytes = numel * sizeOf(storage.file.dtype);
      addTo(parts, storage.file.source, { byteOffset: storage.file.byteOffset, nbytes });
      totalBytes += nbytes;
    }
    const inBackground = totalBytes > MAX_AWAITED_BYTES;
    const mayGoOn = async () => {
      // A timer that is not referenced lets the process exit.
      if (inBackground) await sleep(0, undefined, { ref: false });
      return isInUse();
    };
    const recordAll = async () => {
      for (const [file, ranges] of parts) {
        const checksums = await file.readChecksums([...blocksOf(ranges)], mayGoOn);
        if (!checksums) continue;
        file.checksums = checksums;
        file.isCovered = true;
      }
    };
    if (inBackground) void recordAll();
    else await recordAll();
  }

  get size(): number {
    return Number(this.version.size);
  }

  get identity(): string {
    return identityOf(this.version);
  }

  /** Call it before the first read of more than a header. It reads at most 1 MiB, once. */
  recordSamples(): Promise<void> {
    return (this.sampling ??= this.readChecksums(samplesOf(this.size)).then((samples = []) => {
      this.checksums.push(...samples);
      this.isCovered = samples.at(0)?.nbytes === this.size;
    }));
  }

  open(): number {
    const descriptor = this.attempt(() => {
      return this.ownersDescriptor ?? openSync(this.path.real, READ_FLAGS);
    });
    try {
      this.attempt(() => this.checkContents(descriptor));
    } catch (error) {
      this.close(descriptor);
      throw error;
    }
    return descriptor;
  }

  close(descriptor: number): void {
    if (descriptor !== this.ownersDescriptor) closeSync(descriptor);
  }

  verify(): void {
    if (this.ownersDescriptor === undefined) {
      const now = this.attempt(() => statSync(this.path.real, { bigint: true }));
      if (isSameVersion(now, this.version)) return;
    }
    this.close(this.open());
  }

  readFailure(errno: number): Error {
    if (errno === 0) return this.changed('changed (it is truncated)');
    return systemFailure(this.path.given, 'read', nodeErrnoOf(errno));
  }

  changed(how = 'changed'): CheckpointError {
    return new CheckpointError({
      file: this.path.given,
      reason: `the file has ${how} since it was opened`,
      remedy: 'Load the model again, and leave the file alone while weights are read from it.',
    });
  }

  /** Gives none if it is stopped, or the file has changed or cannot be read: its next use says why. */
  private async readChecksums(
    blocks: readonly ByteRange[],
    mayGoOn = () => Promise.resolve(true),
  ): Promise<Checksum[] | undefined> {
    let handle: FileHandle | undefined;
    try {
      handle = await open(this.path.real, READ_FLAGS);
      const buffer = bufferFor(blocks);
      const checksums: Checksum[] = [];
      for (const { byteOffset, nbytes } of blocks) {
        if (!(await mayGoOn())) return undefined;
        const bytes = await readAt(handle, byteOffset, buffer.subarray(0, nbytes));
        this.checkContents(handle.fd);
        checksums.push(checksumOf(byteOffset, bytes));
      }
      return checksums;
    } catch {
      return undefined;
    } finally {
      if (handle) await ifPossible(handle.close());
    }
  }

  private checkContents(descriptor: number): void {
    const now = fstatSync(descriptor, { bigint: true });
    if (isSameVersion(now, this.version)) return;
    if (!this.hasSameContents(descriptor, now)) {
      const isCut = identityOf(now) === this.identity && now.size < this.version.size;
      throw this.changed(isCut ? 'changed (it is truncated)' : 'changed');
    }
    this.version = now;
  }

  private hasSameContents(descriptor: number, now: BigIntStats): boolean {
    if (!now.isFile() || now.size !== this.version.size) return false;
    if (!this.isCovered && !looksUnwritten(now, this.version)) return false;
    // A forward pass is synchronous, so this sleep must be too.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, msToNextTick(now));
    return matchesChecksums(descriptor, this.checksums);
  }

  private attempt<T>(action: () => T): T {
    try {
      return action();
    } catch (error) {
      if (systemCodeOf(error) === 'ENOENT') throw this.changed('changed (it is missing)');
      throw translateFileError(this.path.given, 'read', error);
    }
  }
}
