/** Finds the loads after which a model would not hold the values that the checkpoint has. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { showList } from '../core/checks';
import { isFloat, sizeOf, type DType } from '../core/dtype';
import { addTo } from '../core/lists';
import { sameShape } from '../core/shape';
import { showText } from '../core/text';
import { warnOnce } from '../core/warnings';
import { hostBackend } from '../runtime/backend';
import { asDense } from '../runtime/launch';
import { withTemporaries } from '../runtime/scope';
import { slabPairsOf } from '../runtime/slabs';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';
import { writeInto } from '../tensor/ops/write';
import { transferView } from '../tensor/transfer';

/** What a checkpoint has under one of a model's names. */
export interface LoadedValue {
  readonly key: string;
  /** The model's tensor before the load. */
  readonly target: View;
  /** The dtype that it has afterwards. */
  readonly dtype: DType;
  /** Undefined if it cannot be read. */
  readonly source: View | undefined;
}

/** Yields after each bounded piece of work, so that an asynchronous caller can pause. */
type Steps<T> = Generator<void, T>;

export async function runWithPauses<T>(steps: Steps<T>, signal: AbortSignal): Promise<T> {
  for (let step = steps.next(); ; step = steps.next()) {
    if (step.done) return step.value;
    await yieldToEventLoop();
    if (signal.aborted) steps.throw(signal.reason);
  }
}

/** A view's bytes after it is cast to each of `dtypes` in turn. */
function bytesAs(view: View, dtypes: readonly DType[]): Buffer {
  return withTemporaries(() => {
    const cast = dtypes.reduce((from, dtype) => transferView(from, hostBackend, dtype), view);
    const dense = asDense(cast);
    const bytes = Buffer.allocUnsafe(dense.nbytes);
    hostBackend.read(dense.storage.buffer, dense.offset * sizeOf(dense.dtype), bytes);
    return bytes;
  });
}

/** Whether `test` holds for each pair of corresponding slabs of two views of one shape. */
function* everySlab(a: View, b: View, test: (a: View, b: View) => boolean): Steps<boolean> {
  for (const [first, second] of slabPairsOf(a, b)) {
    if (!test(first, second)) return false;
    yield;
  }
  return true;
}

function windowOf({ offset, shape, strides }: View): string {
  return `${offset} ${shape.join()} ${strides.join()}`;
}

export function* areEqualAs(
  dtype: DType,
  a: View | undefined,
  b: View | undefined,
): Steps<boolean> {
  if (!a || !b || !sameShape(a.shape, b.shape)) return false;
  if (a.storage === b.storage && windowOf(a) === windowOf(b)) return true;
  return yield* everySlab(a, b, (x, y) => bytesAs(x, [dtype]).equals(bytesAs(y, [dtype])));
}

function endOf({ offset, span }: View): number {
  return offset + span;
}

/** The keys among views of one storage whose values a later one overwrites with others. */
function* overwrittenAmong(values: readonly LoadedValue[]): Steps<LoadedValue[]> {
  const targets = values.map(({ target }) => target).sort((a, b) => a.offset - b.offset);
  if (targets.every((target, at) => at === 0 || endOf(targets[at - 1]) <= target.offset)) return [];

  // Strided views may interleave without touching, so the load is tried out in host memory.
  const { dtype } = values[0];
  const start = targets[0].offset;
  const end = targets.reduce((last, target) => Math.max(last, endOf(target)), 0);
  const storage = Storage.allocate(hostBackend, (end - start) * sizeOf(dtype));
  const placeOf = ({ shape, strides, offset }: View) =>
    new View(storage, dtype, shape, strides, offset - start);
  try {
    for (const { target, source } of values) {
      for (const [to, from] of slabPairsOf(placeOf(target), source as View)) {
        withTemporaries(() => writeInto(to, from));
        yield;
      }
    }
    const overwritten: LoadedValue[] = [];
    for (const value of values) {
      if (!(yield* areEqualAs(dtype, placeOf(value.target), value.source))) overwritten.push(value);
    }
    return overwritten;
  } finally {
    storage.release();
  }
}

/** Describes each value that another name for the same memory replaces. The last name wins. */
function* conflictsAmong(sharing: readonly LoadedValue[]): Steps<string[]> {
  const conflicts: string[] = [];
  const winners = new Map(sharing.map((value) => [windowOf(value.target), value]));
  for (const value of sharing) {
    const winner = winners.get(windowOf(value.target)) as LoadedValue;
    if (winner === value || (yield* areEqualAs(winner.dtype, value.source, winner.source)))
      continue;
    conflicts.push(`${value.key} differs from ${winner.key}`);
  }

  const views = sharing.filter((value) => winners.get(windowOf(value.target)) === value);
  const writable = views.filter(({ target }) => !target.repeatsElements);
  const overwritten = new Set(yield* overwrittenAmong(writable));
  if (overwritten.size === 0) return conflicts;
  const keysOf = (values: Iterable<LoadedValue>) => showList(Array.from(values, ({ key }) => key));
  const others = writable.filter((value) => !overwritten.has(value));
  return [...conflicts, `${keysOf(overwritten)} differs from ${keysOf(others)} where they overlap`];
}

function* findConflicts(values: readonly LoadedValue[]): Steps<string[]> {
  const byStorage = new Map<Storage, LoadedValue[]>();
  for (const value of values) addTo(byStorage, value.target.storage, value);

  const conflicts: string[][] = [];
  for (const sharing of byStorage.values()) {
    if (sharing.length === 1) continue;
    // Those that are cast apart no longer share their memory.
    for (const dtype of new Set(sharing.map((value) => value.dtype))) {
      conflicts.push(yield* conflictsAmong(sharing.filter((value) => value.dtype === dtype)));
    }
  }
  return conflicts.flat();
}

/** Rounding between floating-point types is what a cast is for, and is not reported. */
function* changesKind(source: View, dtype: DType): Steps<boolean> {
  if (isFloat(source.dtype) || isFloat(dtype)) return isFloat(source.dtype) !== isFloat(dtype);
  const fits = (slab: View) => bytesAs(slab, [dtype, 'float64']).equals(bytesAs(slab, ['float64']));
  return !(yield* everySlab(source, source, fits));
}

/**
 * Compares values in the model's order, each name of a tie included, before any is written. Call
 * the result once the load has succeeded, to give the warnings. `origin` names the checkpoint.
 */
export function* findChangedValues(origin: string, all: readonly LoadedValue[]): Steps<() => void> {
  const values = all.filter(({ target }) => target.numel > 0);
  const conflicts = yield* findConflicts(values);
  const casts: string[] = [];
  for (const { key, source, dtype } of values) {
    if (!source || source.dtype === dtype || source.numel === 0) continue;
    if (yield* changesKind(source, dtype)) casts.push(`${key} (${source.dtype} into ${dtype})`);
  }

  return () => {
    const prefix = `${showText(origin, 1000)}:`;
    if (conflicts.length > 0) {
      const message =
        `${prefix} tensors that the model ties together have different values, and the last name ` +
        `wins: ${showList(conflicts)}. Untie them in the model, or load only one of the keys.`;
      warnOnce('MODULE_DEVICE_TIE_CONFLICT', message, message);
    }
    if (casts.length > 0) {
      const message =
        `${prefix} the load cast between floating-point and integer types, or to an integer type ` +
        `that is too small: ${showList(casts)}. Build the model with the checkpoint's dtypes, or ` +
        'convert those tensors first.';
      warnOnce('MODULE_DEVICE_DTYPE_KIND', message, message);
    }
  };
}
