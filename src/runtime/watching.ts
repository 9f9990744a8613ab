/**
 * Gives the addon the weak references by which a sweep finds unreachable storage. What a `tidy` makes
 * is mostly freed in it, so its references wait until they could matter, and few are ever made.
 */
import { native } from '../native/addon';
import type { BufferId } from '../native/types';

interface Watched {
  readonly buffer: BufferId;
  readonly isFreed: boolean;
  readonly backend: { readonly closed: boolean };
}

/** Bounds the list in a long `tidy`. */
const MOST_POSTPONED = 256;

const postponed: Watched[] = [];

export function watch(storage: Watched): void {
  if (!storage.isFreed && !storage.backend.closed) native().watch(storage.buffer, storage);
}

export function watchLater(storage: Watched): void {
  if (postponed.push(storage) >= MOST_POSTPONED) watchPostponed();
}

/** Call it before a collection, and when the outermost scope ends: the list keeps storage alive. */
export function watchPostponed(): void {
  for (let storage = postponed.pop(); storage; storage = postponed.pop()) watch(storage);
}
