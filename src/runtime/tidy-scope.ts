/** The scope of a `tidy`: what was made in it is disposed when it ends. */
import { ScopeUsage } from './memory-pressure';
import { watchPostponed } from './watching';

/** Something that a scope releases when it ends. */
export interface Scoped {
  /** Whether it has an owner that outlasts the scope. */
  isSpared(): boolean;
  dispose(): void;
}

/** The members that outlast a scope. */
export type Survivors = Pick<ReadonlySet<Scoped>, 'has'>;

interface Scope {
  readonly members: Scoped[];
  usage: ScopeUsage;
}

let currentScope: Scope | undefined;

export function isInScope(): boolean {
  return currentScope !== undefined;
}

export function usageOfOpenScope(): ScopeUsage | undefined {
  return currentScope?.usage;
}

export function joinScope(member: Scoped): void {
  currentScope?.members.push(member);
}

/** Returns a function that makes the open scope forget, without disposing, what joins from now on. */
export function markScope(): () => void {
  const scope = currentScope;
  const count = scope?.members.length ?? 0;
  return () => {
    if (!scope) return;
    scope.members.length = Math.min(count, scope.members.length);
    scope.usage.close(undefined);
    scope.usage = new ScopeUsage();
  };
}

/**
 * Runs `action`, then disposes what joined meanwhile. The members that `returnedBy` finds in the
 * result pass to the enclosing scope.
 */
export function withScope<T>(action: () => T, returnedBy: (result: T) => Survivors): T {
  const outer = currentScope;
  const scope: Scope = { members: [], usage: new ScopeUsage() };
  let returned: Survivors | undefined;

  currentScope = scope;
  try {
    const result = action();
    returned = returnedBy(result);
    return result;
  } finally {
    currentScope = outer;
    let hasSpared = false;
    for (const member of scope.members) {
      if (returned?.has(member)) joinScope(member);
      else if (member.isSpared()) hasSpared = true;
      else member.dispose();
    }
    // The enclosing scope does not hold a spared tensor, so that may be dropped, with its graph.
    scope.usage.close(hasSpared ? undefined : outer?.usage);
    if (!outer) watchPostponed();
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
