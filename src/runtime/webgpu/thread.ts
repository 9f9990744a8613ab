/** Starts the worker that runs Dawn, and brings it to rest before the process exits. */
import { once } from 'node:events';
import { writeSync } from 'node:fs';
import path from 'node:path';
import { inspect } from 'node:util';
import { runInThisContext } from 'node:vm';
import { Worker } from 'node:worker_threads';
import { addon } from '../../native/addon';
import { ADDON_PATH, PACKAGE_FOLDER } from '../../native/binaries';
import type { AdapterDescription, WorkerData } from './protocol';

/** The compiled file, since a test runner's handling of TypeScript does not reach a worker. */
const WORKER_PATH = path.join(PACKAGE_FOLDER, 'dist', 'runtime', 'webgpu', 'worker', 'main.js');

/** It tells the addon of a failure to load, for the main thread may be blocked and hear no event. */
const BOOTSTRAP = `
  const { workerData } = require('node:worker_threads');
  try {
    require(workerData.workerPath);
  } catch (error) {
    const queue = require(workerData.addonPath).webGpuQueue;
    queue.lose(error.message);
    queue.noteWorkerEnded();
  }`;

function pauseAtExit(): void {
  const queue = addon().webGpuQueue;
  // Jest gives each test file an imitation of `process`, which never emits 'exit'.
  const realProcess = runInThisContext('process') as NodeJS.Process;

  const pause = (code: number) => {
    if (queue.pauseForExit()) return;
    // The GPU is still busy, and Node's own way out would wait for it or crash.
    const listeners = realProcess.listeners('exit');
    try {
      for (const listener of listeners.slice(listeners.indexOf(pause) + 1)) listener(code);
    } catch (error) {
      writeSync(realProcess.stderr.fd, `${inspect(error)}\n`);
      realProcess.exitCode = 1;
    }
    queue.exitAtOnce(Number(realProcess.exitCode ?? code) & 0xff);
  };
  // First, since a listener that throws keeps the later ones from running.
  realProcess.prependListener('exit', pause);
}

/** Gives the worker if this call started it. The process has only one, and only its main thread may. */
export function startWorker(dawnPath: string): Worker | undefined {
  const queue = addon().webGpuQueue;
  if (!queue.claimStart()) return undefined;

  const data: WorkerData = { addonPath: ADDON_PATH, dawnPath };
  const workerData = { ...data, workerPath: WORKER_PATH };
  const fail = (error: unknown) => {
    queue.lose((error as Error).message);
    queue.noteWorkerEnded();
  };
  try {
    // The program's own preloads and debugger flags are not for this thread.
    const worker = new Worker(BOOTSTRAP, { eval: true, workerData, execArgv: [], env: {} });
    worker.on('error', fail).unref();
    pauseAtExit();
    return worker;
  } catch (error) {
    fail(error);
    return undefined;
  }
}

/** Resolves when `awaitAdapter` will no longer block. */
export async function whenStarted(worker: Worker): Promise<void> {
  worker.ref();
  await Promise.race([once(worker, 'message'), once(worker, 'exit')]).catch(() => undefined);
  worker.unref();
}

/** Throws the worker's reason if it could not open a device. */
export function awaitAdapter(): AdapterDescription {
  return JSON.parse(addon().webGpuQueue.awaitStart()) as AdapterDescription;
}
