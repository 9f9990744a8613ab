/** Loads the addon on first use, so that importing the package works even where it was not built. */
import { createRequire } from 'node:module';
import { ADDON_PATH } from './binaries';
import { loadError } from './load-error';
import type { Addon, NativeFailure, NativeRuntime, Weak } from './types';

export { ADDON_PATH };

/** The arguments of the next launch. One reused array is far cheaper to pass than objects. */
export const command = new Float64Array(256);

let loadedAddon: Addon | undefined;
let runtime: NativeRuntime | undefined;

function load(): Addon {
  try {
    return createRequire(__filename)(ADDON_PATH) as Addon;
  } catch (cause) {
    throw loadError('addon', ADDON_PATH, cause);
  }
}

export function addon(): Addon {
  return (loadedAddon ??= load());
}

/** This copy of the library's buffers and devices. Each worker thread has its own. */
export function native(): NativeRuntime {
  return (runtime ??= addon().createRuntime(command));
}

/** The fields of an error that the addon threw, or `undefined` for any other error. */
export function nativeFailure(error: unknown): (NativeFailure & { message: string }) | undefined {
  const hasKind = typeof error === 'object' && error !== null && 'kind' in error;
  return hasKind ? (error as NativeFailure & { message: string }) : undefined;
}

export function weaken<T extends object>(target: T): Weak<T> {
  return addon().weaken(target);
}

export function strengthen<T extends object>(reference: Weak<T>): T | undefined {
  return addon().strengthen(reference);
}
