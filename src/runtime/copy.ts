/** Batches of copies between storages: blocking, started ahead of need, or awaited. */
import { checkFunction, show } from '../core/checks';
import { dtypeCode, sizeOf, type DType } from '../core/dtype';
import { native, nativeFailure } from '../native/addon';
import type { CopyJob } from '../native/types';
import { hostBackend } from './backend';
import type { Storage } from './storage';

/** A place in a storage, in elements. A `View` is one. */
export interface Place {
  readonly storage: Storage;
  readonly dtype: DType;
  readonly offset: number;
}

/** Consecutive elements to copy, and to cast if the dtypes differ. */
export interface Piece {
  readonly from: Place;
  readonly to: Place;
  readonly count: number;
}

/** How far an asynchronous transfer has come. */
export interface TransferProgress {
  bytes: number;
  totalBytes: number;
}

/** How to follow and stop an asynchronous transfer. */
export interface TransferOptions {
  /** Aborting rolls the transfer back, and rejects with the signal's reason. */
  signal?: AbortSignal;
  onProgress?: (progress: TransferProgress) => void;
}

export const TRANSFER_OPTIONS = ['signal', 'onProgress'] as const;

const IN_BUFFER = 0;
const IN_FILE = 1;
const NUMBERS_PER_PIECE = 9;
const PROGRESS_INTERVAL_MS = 20;

/** Checks the values. Unknown keys are for the caller to refuse, since it may have more. */
export function checkTransferOptions(caller: string, options: TransferOptions): void {
  const { signal, onProgress } = options;
  if (onProgress !== undefined) checkFunction(caller, 'onProgress', onProgress);
  if (signal !== undefined && !('throwIfAborted' in Object(signal))) {
    throw new TypeError(`${caller}: signal must be an AbortSignal, not ${show(signal)}.`);
  }
}

function encodePlace(numbers: Float64Array, at: number, place: Place): void {
  const { file, buffer } = place.storage;
  const dtype = file?.dtype ?? place.dtype;
  numbers[at] = file ? IN_FILE : IN_BUFFER;
  numbers[at + 1] = file ? file.descriptor() : buffer;
  numbers[at + 2] = (file?.byteOffset ?? 0) + place.offset * sizeOf(dtype);
  numbers[at + 3] = dtypeCode(dtype);
}

function encode(pieces: readonly Piece[]): Float64Array {
  const numbers = new Float64Array(pieces.length * NUMBERS_PER_PIECE);
  pieces.forEach((piece, index) => {
    const at = index * NUMBERS_PER_PIECE;
    numbers[at] = piece.count;
    encodePlace(numbers, at + 1, piece.from);
    encodePlace(numbers, at + 5, piece.to);
  });
  return numbers;
}

function translate(error: unknown, pieces: readonly Piece[]): unknown {
  const failure = nativeFailure(error);
  if (failure?.kind === 'file') {
    return pieces[failure.piece].from.storage.file?.readFailure(failure.errno) ?? error;
  }
  const backends = pieces.flatMap(({ from, to }) => [from.storage.backend, to.storage.backend]);
  const gpu = backends.find((backend) => backend.device.type === 'cuda');
  return (gpu ?? hostBackend).translate(error);
}

/** Makes the native call that ends a batch, and checks that what it read can be trusted. */
function conclude(pieces: readonly Piece[], finish: () => void): void {
  try {
    finish();
  } catch (error) {
    throw translate(error, pieces);
  }
  for (const piece of pieces) piece.from.storage.file?.verify();
}

/** Copies a batch, none of whose pieces is empty, and returns when all of it has arrived. */
export function copyPieces(pieces: readonly Piece[]): void {
  if (pieces.length > 0) conclude(pieces, () => native().copy(encode(pieces)));
}

/** Starts a batch on another thread. Its targets may be read once `wait` has returned. */
export function startPieces(pieces: readonly Piece[], done?: () => void): CopyJob {
  let job: CopyJob;
  try {
    job = native().startCopy(encode(pieces), done);
  } catch (error) {
    throw translate(error, pieces);
  }
  return {
    bytesDone: () => job.bytesDone(),
    cancel: () => job.cancel(),
    wait: () => conclude(pieces, () => job.wait()),
  };
}

/** Copies a batch off the main thread. It settles only once nothing is in flight. */
export async function copyPiecesAsync(
  pieces: readonly Piece[],
  { signal, onProgress }: TransferOptions,
): Promise<void> {
  const totalBytes = pieces.reduce((sum, { count, to }) => sum + count * sizeOf(to.dtype), 0);
  signal?.throwIfAborted();
  onProgress?.({ bytes: 0, totalBytes });
  signal?.throwIfAborted();
  if (pieces.length === 0) return;

  let finish: (() => void) | undefined;
  const finished = new Promise<void>((resolve) => (finish = resolve));
  const job = startPieces(pieces, finish);
  const cancel = () => job.cancel();

  let reportedBytes = 0;
  const progressErrors: unknown[] = [];
  const report = () => {
    const bytes = job.bytesDone();
    // The full count is reported last, when the batch is known to have succeeded.
    if (bytes === reportedBytes || bytes >= totalBytes || progressErrors.length > 0) return;
    reportedBytes = bytes;
    try {
      onProgress?.({ bytes, totalBytes });
    } catch (error) {
      progressErrors.push(error);
      cancel();
    }
  };

  const timer = onProgress && setInterval(report, PROGRESS_INTERVAL_MS);
  signal?.addEventListener('abort', cancel);
  await finished;
  signal?.removeEventListener('abort', cancel);
  clearInterval(timer);

  if (progressErrors.length > 0) throw progressErrors[0];
  signal?.throwIfAborted();
  job.wait();
  onProgress?.({ bytes: totalBytes, totalBytes });
  signal?.throwIfAborted();
}
