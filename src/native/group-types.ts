/** The addon's calls for the process group, of which a process has at most one in its life. */

/** One exchange in place, on a buffer that is held. It is on the host, or on NCCL's GPU. */
export interface NativeCollective {
  /** These two are positions in the lists of src/runtime/collectives/world.ts. */
  pattern: number;
  reduction: number;
  root: number;
  buffer: number;
  dtype: number;
  /** In elements. To gather, the count is one rank's, and this rank's part is filled already. */
  offset: number;
  count: number;
}

export interface GroupOutcome {
  rank: number;
  /** One for each rank, or none. Each task says what they are. */
  texts: string[];
  isOnGpuEverywhere: boolean;
}

/** A call with a `done` starts a task on another thread. Finish each before starting the next. */
export interface NativeGroup {
  /** These two load the library, and start nothing. */
  mpiVersion(library: string): string;
  ncclVersion(library: string): number;

  /** Gives each rank's `location`. From here on, an exit without `leaveGroup` ends the whole job. */
  joinGroup(library: string, location: string, done: () => void): void;
  /** If the ranks' descriptions differ, it gives them and runs nothing. */
  runCollectives(
    description: string | undefined,
    isOnGpu: boolean,
    collectives: readonly NativeCollective[],
    done: () => void,
  ): void;
  /** Gives each rank's reason for failing, or ''. Unless all connected, none stays connected. */
  connectGpus(library: string, device: number, done: () => void): void;
  /** Compares descriptions as `runCollectives` does, and ends MPI if they agree. */
  leaveGroup(description: string, done?: () => void): void;

  /** Blocks for the task's outcome or error. `undefined` if it is still not over. */
  finishGroupTask(patienceMs: number): GroupOutcome | undefined;
  /** Gives up the task. This process's exit ends the job with `status`, but not within `delayMs`. */
  failGroup(status: number, delayMs: number): void;
}
