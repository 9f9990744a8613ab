/** Scratch folders, and safetensors files built and taken apart without the code under test. */
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { CheckpointError, type Tensor } from 'module-device';
import { ON_WINDOWS } from './system';

function removeFolder(folder: string): void {
  try {
    rmSync(folder, { recursive: true, force: true });
  } catch (error) {
    // A model that is not disposed has its offload file open, which may keep the folder in being.
    if (!ON_WINDOWS) throw error;
  }
}

/** Gives each test of the enclosing block an empty folder. The result joins names onto it. */
export function useFolder(): (...names: string[]) => string {
  let folder: string;
  beforeEach(() => {
    folder = mkdtempSync(path.join(tmpdir(), 'module-device-'));
  });
  afterEach(() => removeFolder(folder));
  return (...names) => path.join(folder, ...names);
}

export function floatBytes(...values: number[]): Buffer {
  return Buffer.from(new Float32Array(values).buffer);
}

/** A file with any header: an object, or its exact text or bytes. */
export function rawFile(header: object | string, data: Buffer = Buffer.alloc(0)): Buffer {
  const text = Buffer.isBuffer(header)
    ? header
    : Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(text.length));
  return Buffer.concat([length, text, data]);
}

export function entry(dtype: string, shape: readonly number[], start: number, end: number) {
  return { dtype, shape, data_offsets: [start, end] };
}

/** A valid file of float32 vectors. */
export function vectorFile(vectors: Record<string, number[]>): Buffer {
  let end = 0;
  const entries = Object.entries(vectors).map(
    ([key, { length }]) => [key, entry('F32', [length], end, (end += 4 * length))] as const,
  );
  return rawFile(Object.fromEntries(entries), floatBytes(...Object.values(vectors).flat()));
}

export function takeApart(bytes: Buffer) {
  const dataStart = 8 + Number(bytes.readBigUInt64LE());
  const header = JSON.parse(bytes.toString('utf8', 8, dataStart)) as object;
  const { __metadata__: metadata, ...entries } = header as { __metadata__?: object };
  return {
    metadata,
    entries: entries as Record<string, ReturnType<typeof entry>>,
    dataStart,
    data: bytes.subarray(dataStart),
  };
}

export function keysInFile(file: string): string[] {
  return Object.keys(takeApart(readFileSync(file)).entries);
}

export function valuesOf(tensors: Iterable<[string, Tensor]>) {
  return Object.fromEntries(Array.from(tensors, ([key, tensor]) => [key, tensor.toArray()]));
}

/** The `CheckpointError` that a promise must reject with. */
export async function refusalOf(promise: Promise<unknown>): Promise<CheckpointError> {
  const error: unknown = await promise.then(
    () => new Error('It was not refused.'),
    (reason: unknown) => reason,
  );
  if (error instanceof CheckpointError) return error;
  throw error;
}
