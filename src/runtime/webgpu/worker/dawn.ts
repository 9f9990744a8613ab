/** The part of WebGPU that the worker uses, and how it waits for Dawn. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { ComputeLimits } from '../compute';

export const Usage = {
  MAP_READ: 0x01,
  MAP_WRITE: 0x02,
  COPY_SRC: 0x04,
  COPY_DST: 0x08,
  UNIFORM: 0x40,
  STORAGE: 0x80,
} as const;

export const MapMode = { READ: 1, WRITE: 2 } as const;

export const COMPUTE_STAGE = 4;

/** An object that is only ever handed back to Dawn. */
export interface Handle {
  readonly label: string;
}

export interface GpuBuffer {
  readonly mapState: 'unmapped' | 'pending' | 'mapped';
  mapAsync(mode: number, offset?: number, size?: number): Promise<void>;
  getMappedRange(offset?: number, size?: number): ArrayBuffer;
  unmap(): void;
  destroy(): void;
}

export interface ComputePass {
  setPipeline(pipeline: Handle): void;
  setBindGroup(index: number, group: Handle): void;
  dispatchWorkgroups(x: number, y: number, z: number): void;
  end(): void;
}

export interface CommandEncoder {
  beginComputePass(): ComputePass;
  copyBufferToBuffer(
    source: GpuBuffer,
    sourceOffset: number,
    target: GpuBuffer,
    targetOffset: number,
    size: number,
  ): void;
  clearBuffer(buffer: GpuBuffer, offset: number, size: number): void;
  finish(): Handle;
}

export interface GpuDevice {
  readonly queue: { submit(commandBuffers: readonly Handle[]): void };
  readonly lost: Promise<{ message: string }>;
  onuncapturederror: ((event: { error: { message: string } }) => void) | null;
  createBuffer(descriptor: { size: number; usage: number }): GpuBuffer;
  createShaderModule(descriptor: { code: string }): Handle;
  createBindGroupLayout(descriptor: { entries: readonly object[] }): Handle;
  createPipelineLayout(descriptor: { bindGroupLayouts: readonly Handle[] }): Handle;
  createComputePipeline(descriptor: { layout: Handle; compute: { module: Handle } }): Handle;
  createBindGroup(descriptor: { layout: Handle; entries: readonly object[] }): Handle;
  createCommandEncoder(): CommandEncoder;
  pushErrorScope(filter: 'validation' | 'out-of-memory' | 'internal'): void;
  popErrorScope(): Promise<{ message: string } | null>;
}

export interface Adapter {
  readonly info: {
    vendor: string;
    device: string;
    description: string;
    isFallbackAdapter: boolean;
  };
  readonly limits: ComputeLimits;
  requestDevice(descriptor: { requiredLimits: ComputeLimits }): Promise<GpuDevice>;
}

export interface Instance {
  requestAdapter(options: { powerPreference: 'high-performance' }): Promise<Adapter | null>;
}

export interface Dawn {
  create(flags: readonly string[]): Instance;
}

const SPIN_MS = 0.1;
const LONGEST_SLEEP_MS = 2;
const neverChanged = new Int32Array(new SharedArrayBuffer(4));

const polls: (() => void)[] = [];

/**
 * Dawn polls its promises through the global `setImmediate`. Left to itself it takes a whole core,
 * and aborts the process if Node ends the thread during a poll. So its polls run only in `settled`.
 */
export function takeOverPolling(): void {
  Object.assign(globalThis, { setImmediate: (poll: () => void) => polls.push(poll) });
}

/** Awaits one of Dawn's promises. Between polls it sleeps for a tenth of the time so far. */
export async function settled<T>(promise: Promise<T>): Promise<T> {
  const state = { isPending: true };
  const end = () => (state.isPending = false);
  void promise.then(end, end);

  const start = performance.now();
  while (state.isPending) {
    const waited = performance.now() - start;
    if (waited > SPIN_MS) {
      Atomics.wait(neverChanged, 0, 0, Math.min(waited / 10, LONGEST_SLEEP_MS));
    }
    for (const poll of polls.splice(0)) poll();
    await yieldToEventLoop();
  }
  return promise;
}

const ERROR_KINDS = ['validation', 'out-of-memory', 'internal'] as const;

/** Runs calls that may fail and leave the device usable. If one did, it gives the error. */
export async function checked<T>(device: GpuDevice, calls: () => T): Promise<T | Error> {
  for (const kind of ERROR_KINDS) device.pushErrorScope(kind);
  const result = calls();
  const errors = await settled(Promise.all(ERROR_KINDS.map(() => device.popErrorScope())));
  const error = errors.find((each) => each !== null);
  return error ? new Error(error.message) : result;
}
