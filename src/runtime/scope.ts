/** The two kinds of synchronous scope: the temporaries of one operation, and a user's `tidy`. */
import type { Backend } from './backend';
import { Storage } from './storage';

/** Something that a scope releases when it ends. */
export interface Scoped {
  /** Whether it has an owner that outlasts the scope. */
  isSpared(): boolean;
  dispose(): void;
}

let currentScope: Scoped[] | undefined;
const temporaries: Storage[] = [];

/** Storage that lasts to the end of the enclosing `withTemporaries`, unless something retains it. */
export function allocateTemporary(backend: Backend, nbytes: number): Storage {
  backend.pressure.relieve();
  const storage = Storage.allocate(backend, nbytes);
  temporaries.push(storage);
  return storage;
}

/** Runs `action`, then frees the storage that it made and that nothing has retained. */
export function withTemporaries<T>(action: () => T): T {
  const outerCount = temporaries.length;
  try {
    return action();
  } finally {
    while (temporaries.length > outerCount) temporaries.pop()?.release();
  }
}

export function isInScope(): boolean {
  return currentScope !== undefined;
}

export function joinScope(member: Scoped): void {
  currentScope?.push(member);
}

/** Returns a function that makes the open scope forget, without disposing, what joins from now on. */
export function markScope(): () => void {
  const scope = currentScope ?? [];
  const count = scope.length;
  return () => scope.splice(count);
}

/**
 * Runs `action`, then disposes what joined meanwhile. The members that `returnedBy` finds in the
 * result pass to the enclosing scope.
 */
export function withScope<T>(action: () => T, returnedBy: (result: T) => ReadonlySet<Scoped>): T {
  const outer = currentScope;
  const scope: Scoped[] = [];
  let returned: ReadonlySet<Scoped> | undefined;

  currentScope = scope;
  try {
    const result = action();
    returned = returnedBy(result);
    return result;
  } finally {
    currentScope = outer;
    for (const member of scope) {
      if (returned?.has(member)) joinScope(member);
      else if (!member.isSpared()) member.dispose();
    }
  }
}

/** Runs `action` as if no scope were open, so that none releases what it makes. */
export function outsideScopes<T>(action: () => T): T {
  const outer = currentScope;
  currentScope = undefined;
  try {
    return action();
  } finally {
    currentScope = outer;
  }
}
