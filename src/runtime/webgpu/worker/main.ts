/** The worker thread that runs Dawn. It lasts as long as the process. */
import { createRequire } from 'node:module';
import { parentPort, workerData } from 'node:worker_threads';
import type { Addon } from '../../../native/types';
import type { ComputeLimits } from '../compute';
import { NO_ADAPTER, type AdapterDescription, type WorkerData } from '../protocol';
import { CommandRunner } from './commands';
import { checked, settled, takeOverPolling, type Adapter, type Dawn } from './dawn';

const { addonPath, dawnPath } = workerData as WorkerData;
const load = createRequire(__filename);
const queue = (load(addonPath) as Addon).webGpuQueue;

/** Dawn crashes if its instance is collected, so this is exported to keep it. */
export const kept: object[] = [];

/** A device gets only WebGPU's minimum of each limit that it does not ask for. */
function limitsOf({ limits }: Adapter): ComputeLimits {
  return {
    maxBufferSize: limits.maxBufferSize,
    maxStorageBufferBindingSize: limits.maxStorageBufferBindingSize,
    maxStorageBuffersPerShaderStage: limits.maxStorageBuffersPerShaderStage,
    maxComputeWorkgroupsPerDimension: limits.maxComputeWorkgroupsPerDimension,
  };
}

function describe(adapter: Adapter): AdapterDescription {
  const { vendor, device, description, isFallbackAdapter } = adapter.info;
  return {
    name: device,
    vendor,
    driver: description,
    isSoftware: isFallbackAdapter,
    limits: limitsOf(adapter),
  };
}

function lose(error: unknown): void {
  queue.lose((error as { message?: string } | undefined)?.message || String(error));
}

async function start(): Promise<CommandRunner> {
  takeOverPolling();
  const instance = (load(dawnPath) as Dawn).create([]);
  kept.push(instance);
  const adapter = await settled(instance.requestAdapter({ powerPreference: 'high-performance' }));
  if (!adapter) throw new Error(NO_ADAPTER);

  const description = describe(adapter);
  const device = await settled(adapter.requestDevice({ requiredLimits: description.limits }));
  kept.push(adapter, device);
  void device.lost.then(lose);
  // Dawn drops the whole submission that has an error, so no later result could be trusted.
  device.onuncapturederror = ({ error }) => lose(error);

  const runner = await checked(device, () => new CommandRunner(device, queue));
  if (runner instanceof Error) throw runner;
  await runner.prepare();
  queue.announce(JSON.stringify(description));
  return runner;
}

const started = start().finally(() => parentPort?.postMessage('start ended'));

async function work(): Promise<void> {
  let runner: CommandRunner | undefined;
  try {
    runner = await started;
    await runner.run();
  } catch (error) {
    lose(error);
    await runner?.drain();
    queue.noteWorkerEnded();
  }
}

queue.attach(() => void work());
void work();
