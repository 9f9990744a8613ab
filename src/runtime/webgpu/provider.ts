/** Opens the WebGPU device when it is first asked for, or says why there is none. */
import { isMainThread } from 'node:worker_threads';
import { parseSize } from '../../core/size';
import { nativeFailure } from '../../native/addon';
import type { Provider } from '../provider';
import { WebGpuBackend } from './backend';
import { findDawn } from './package';
import { NO_ADAPTER } from './protocol';
import { awaitAdapter, startWorker, whenStarted } from './thread';

const MEMORY_VARIABLE = 'MODULE_DEVICE_WEBGPU_MEMORY';

/** The back end, or why there is none. */
let outcome: WebGpuBackend | string | undefined;
let warmingUp: Promise<void> | undefined;

function explain(error: unknown): string {
  const { message } = error as Error;
  if (nativeFailure(error)?.kind !== 'webgpu') return message;
  if (message !== NO_ADAPTER) {
    return `WebGPU did not start (${message.trim().split('\n')[0]}). Update the GPU's driver, or use 'cpu'.`;
  }
  return process.platform === 'linux'
    ? "WebGPU found no adapter. Install the GPU's Vulkan driver and libvulkan1, and check " +
        '`vulkaninfo`. In a container, pass the GPU in.'
    : "WebGPU found no adapter. Update the GPU's driver, or use 'cpu'.";
}

function start(): ReturnType<typeof startWorker> {
  // Ending a worker ends those that it started, and Dawn takes the process down with it.
  if (!isMainThread) {
    throw new Error(
      'Only the main thread can use WebGPU, and this is a worker. Compute on the main thread, ' +
        'or in a child process.',
    );
  }
  return startWorker(findDawn());
}

function open(): WebGpuBackend | string {
  try {
    const setting = process.env[MEMORY_VARIABLE];
    const memoryLimit = setting ? parseSize(MEMORY_VARIABLE, setting) : undefined;
    start();
    return new WebGpuBackend(awaitAdapter(), memoryLimit);
  } catch (error) {
    return explain(error);
  }
}

async function startInBackground(): Promise<void> {
  try {
    const worker = start();
    if (worker) await whenStarted(worker);
  } catch {
    // `open` meets the same failure, and has a caller to tell.
  }
}

/** The back end, or why there is none. The first call starts Dawn. It never throws. */
export function openWebGpu(): WebGpuBackend | string {
  return (outcome ??= open());
}

export const webGpuProvider: Provider = {
  type: 'webgpu',
  label: 'WebGPU',
  isOptIn: true,
  hasStarted: () => outcome !== undefined,
  backends() {
    const opened = openWebGpu();
    return typeof opened === 'string' ? [] : [opened];
  },
  unavailableReason: () => openWebGpu() as string,
  warmUp: () => (warmingUp ??= startInBackground()),
};
