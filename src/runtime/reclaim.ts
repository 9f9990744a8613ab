/**
 * Frees the memory of tensors that nobody disposed. V8 cannot see that memory and runs no finalizer
 * in a loop that never yields, so we ask for collections ourselves and then sweep the addon's table.
 */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { warnOnce } from '../core/warnings';
import { sweep } from './background-free';
import { watchPostponed } from './watching';
import { strengthen, weaken, type Weak } from './weak';

type Collector = (options?: { type: 'minor' }) => void;

let collector: Collector | undefined;
let collections = 0;

function collectorOfNewContext(): Collector | undefined {
  return runInNewContext('globalThis.gc') as Collector | undefined;
}

/** Another thread may clear the flag between our two calls, but not this many times. */
const FLAG_ATTEMPTS = 100;

/** The flag gives `gc` to new contexts. It is process-wide, so later workers must not find it set. */
function collectorOfV8(): Collector | undefined {
  let found = collectorOfNewContext();
  for (let attempt = 0; !found && attempt < FLAG_ATTEMPTS; attempt++) {
    setFlagsFromString('--expose-gc');
    found = collectorOfNewContext();
    setFlagsFromString('--no-expose-gc');
  }
  return found;
}

/** Deno ignores flags that are set after it has started. */
function warnOfNoCollector(): void {
  warnOnce(
    'MODULE_DEVICE_NO_COLLECTOR',
    '',
    'This runtime lets no library ask for a garbage collection, so tensors that are not disposed ' +
      'are freed late. Run Deno with --v8-flags=--expose-gc, or use tidy() and dispose().',
  );
}

function findCollector(): Collector {
  // Bun has no V8, and only its full collection is synchronous.
  const { Bun: bun } = globalThis as { Bun?: { gc(isSynchronous: boolean): void } };
  if (bun) return () => bun.gc(true);
  return collectorOfV8() ?? warnOfNoCollector;
}

function collect(options?: { type: 'minor' }): void {
  collector ??= findCollector();
  collections++;
  watchPostponed();
  // Some versions of V8 take any argument, even undefined, to mean a minor collection.
  if (options) collector(options);
  else collector();
  sweep();
}

/** How many garbage collections this thread has forced, minor and full. */
export function forcedCollections(): number {
  return collections;
}

interface Finalizer {
  readonly target: Weak<object>;
  readonly release: () => void;
}

const finalizers = new Set<Finalizer>();
const registry = new FinalizationRegistry(finalize);

function finalize(finalizer: Finalizer): void {
  if (finalizers.delete(finalizer)) finalizer.release();
}

/** Calls `release`, which must not hold `target`, once that is collected. The result cancels it. */
export function whenCollected(target: object, release: () => void): () => void {
  const finalizer = { target: weaken(target), release };
  finalizers.add(finalizer);
  registry.register(target, finalizer, finalizer);
  return () => {
    finalizers.delete(finalizer);
    registry.unregister(finalizer);
  };
}

/** Frees every buffer, and every other resource, that no reachable tensor uses. */
export function reclaimUnreachable(): void {
  collect();
  // V8 calls a registry back only in a later turn, and does not promise that it will at all.
  for (const finalizer of finalizers) {
    if (!strengthen(finalizer.target)) finalize(finalizer);
  }
}

/** Reclaims in steps of rising cost, until `isEnough` says so. Returns its last answer. */
export function reclaimUntil(isEnough: () => boolean): boolean {
  sweep();
  if (isEnough()) return true;

  collect({ type: 'minor' });
  if (isEnough()) return true;

  collect();
  return isEnough();
}
