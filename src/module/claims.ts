/** Keeps two transactions off one tree. Trees overlap when they share a module or a tensor. */
import { DisposedError, ModuleBusyError } from '../core/errors';
import type { ModuleState } from './state';
import { modulesOf, tensorsOf } from './tree';

interface Claim {
  readonly root: ModuleState;
  /** Only an asynchronous transaction can be waited for or stopped. */
  readonly pending?: { readonly ended: Promise<void>; readonly controller: AbortController };
}

const claims = new Set<Claim>();

function membersOf(root: ModuleState): object[] {
  const modules = modulesOf(root);
  return [...modules.map(({ state }) => state), ...tensorsOf(modules).map(({ tensor }) => tensor)];
}

function claimsOn(members: ReadonlySet<object>): Claim[] {
  return [...claims].filter(({ root }) => membersOf(root).some((member) => members.has(member)));
}

function claimsOverlapping(root: ModuleState): Claim[] {
  return claims.size === 0 ? [] : claimsOn(new Set(membersOf(root)));
}

export function checkNotDisposed(root: ModuleState): void {
  if (root.disposed) throw new DisposedError(root.className, 'Build a new one.');
}

/** Throws unless a synchronous transaction may start on this tree. */
export function checkIdle(root: ModuleState, operation: string): void {
  checkNotDisposed(root);
  if (claimsOverlapping(root).length > 0) throw new ModuleBusyError(root.className, operation);
}

/** Marks a tree as busy while `action` runs. */
export function whileBusy<T>(root: ModuleState, action: () => T): T {
  const claim = { root };
  claims.add(claim);
  try {
    return action();
  } finally {
    claims.delete(claim);
  }
}

function whenAborted(signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => signal.addEventListener('abort', resolve, { once: true }));
}

/**
 * Marks a tree as busy at once, and runs `action` after the earlier transactions that overlap it.
 * The signal that `action` gets follows the caller's, and also fires when the tree is disposed.
 */
export async function enqueue<T>(
  root: ModuleState,
  callerSignal: AbortSignal | undefined,
  action: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  checkNotDisposed(root);
  callerSignal?.throwIfAborted();
  const earlier = claimsOverlapping(root).flatMap(({ pending }) =>
    pending ? [pending.ended] : [],
  );

  const controller = new AbortController();
  const { signal } = controller;
  const forwardAbort = () => controller.abort(callerSignal?.reason);
  let announceEnd: (() => void) | undefined;
  const ended = new Promise<void>((resolve) => (announceEnd = resolve));
  const claim = { root, pending: { ended, controller } };

  claims.add(claim);
  callerSignal?.addEventListener('abort', forwardAbort);
  try {
    await Promise.race([Promise.all(earlier), whenAborted(signal)]);
    signal.throwIfAborted();
    return await action(signal);
  } finally {
    callerSignal?.removeEventListener('abort', forwardAbort);
    claims.delete(claim);
    announceEnd?.();
  }
}

/** Rolls back the pending transactions that involve any of these modules or tensors. */
export function abortClaimsOn(disposed: ReadonlySet<object>, subject: string): void {
  for (const { pending } of claimsOn(disposed)) {
    pending?.controller.abort(new DisposedError(subject, 'Await its move before disposing it.'));
  }
}
