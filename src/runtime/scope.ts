/** The temporaries of one operation. */
import type { Backend } from './backend';
import { Storage } from './storage';

const temporaries: Storage[] = [];

/** Storage that lasts to the end of the enclosing `withTemporaries`, unless something retains it. */
export function allocateTemporary(backend: Backend, nbytes: number): Storage {
  backend.pressure.relieve();
  const storage = Storage.allocate(backend, nbytes);
  temporaries.push(storage);
  return storage;
}

/** The two halves of `withTemporaries`, for where the cost of a closure shows. */
export function markTemporaries(): number {
  return temporaries.length;
}

export function releaseTemporaries(mark: number): void {
  while (temporaries.length > mark) temporaries.pop()?.release();
}

/** Runs `action`, then frees the storage that it made and that nothing has retained. */
export function withTemporaries<T>(action: () => T): T {
  const mark = markTemporaries();
  try {
    return action();
  } finally {
    releaseTemporaries(mark);
  }
}
