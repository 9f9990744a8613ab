/** Loads the addon on first use, so that importing the package works even where it was not built. */
import { createRequire } from 'node:module';
import path from 'node:path';
import type { Addon, NativeFailure, NativeRuntime, Weak } from './types';

/** Where the install script leaves the addon and the simulator. */
export const BUILD_FOLDER = path.join(__dirname, '..', '..', 'build', 'Release');

export const ADDON_PATH = path.join(BUILD_FOLDER, 'module_device.node');

/** The arguments of the next launch. One reused array is far cheaper to pass than objects. */
export const command = new Float64Array(128);

let loadedAddon: Addon | undefined;
let runtime: NativeRuntime | undefined;

function load(): Addon {
  try {
    return createRequire(__filename)(ADDON_PATH) as Addon;
  } catch (cause) {
    const detail = (cause as Error).message.split('\n')[0];
    throw new Error(
      `module-device could not load its addon (${detail}). Install scripts may have been ` +
        'skipped, or it was built on another system. Run `npm rebuild module-device`.',
      { cause },
    );
  }
}

export function addon(): Addon {
  return (loadedAddon ??= load());
}

/** This copy of the library's buffers and devices. Each worker thread has its own. */
export function native(): NativeRuntime {
  return (runtime ??= addon().createRuntime(command));
}

/** The facts on an error that the addon threw, unless it is of no known kind. */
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
