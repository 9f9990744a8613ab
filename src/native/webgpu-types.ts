/** The addon's part of the WebGPU back end: a queue of commands for the thread that runs Dawn. */

export interface NativeWebGpu {
  /** Adds the device to this runtime, and gives its number. It allocates at most `totalMemory`. */
  openWebGpu(totalMemory: number, largestBuffer: number): number;
  /** Compiles whole WGSL with this many storage bindings, and gives the pipeline's number. */
  compileWebGpu(device: number, code: string, bindingCount: number): number;
  /**
   * Queues what the first `length` numbers describe: a pipeline, three counts of workgroups, the
   * number of bindings, each as (buffer, byte offset, bytes), the share of a submission that it
   * fills, and then the words of its parameters. Buffer 0 is one that the worker keeps for itself.
   */
  dispatchWebGpu(device: number, numbers: Float64Array, length: number): void;
}

/** One for the whole process. addon/webgpu/command_queue.h describes each call. */
export interface WebGpuQueue {
  claimStart(): boolean;
  awaitStart(): string;
  pauseForExit(): boolean;
  /** Ends the process with no clean-up of any kind. */
  exitAtOnce(code: number): never;

  /** Has the calling thread's event loop run `wake` whenever there are commands and it is idle. */
  attach(wake: () => void): void;
  announce(description: string): void;
  take(linger: boolean): Float64Array;
  readHost(position: number, target: Uint8Array): void;
  writeHost(position: number, source: Uint8Array): void;
  complete(position: number, failure: string): void;
  raiseBadIndex(index: bigint, size: bigint): void;
  lose(reason: string): void;
  noteWorkerEnded(): void;
}
