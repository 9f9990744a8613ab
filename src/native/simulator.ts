/** Loads the simulator's controls. The same library is also the driver that the addon opens. */
import { SIMULATOR_PATH } from './binaries';
import { loadError } from './load-error';

export { SIMULATOR_PATH };

/** The kinds of driver call that can be made to fail, in the order of `SimCall`. */
export const FAILABLE_CALLS = ['allocate', 'copy', 'launch', 'pin'] as const;

/** Counts of the driver calls that succeeded, over all of a simulation's GPUs. */
export interface SimulationStats {
  uploads: number;
  downloads: number;
  peerCopies: number;
  bytesUploaded: number;
  bytesDownloaded: number;
  launches: number;
  /** Waits for a stream, an event or a whole GPU. */
  synchronizations: number;
}

/** What the simulated driver has handed out and not had back. */
export interface SimulationResources {
  contexts: number;
  allocations: number;
  allocatedBytes: number;
  pinnedAllocations: number;
  pinnedBytes: number;
  streams: number;
  events: number;
  modules: number;
}

/** Driver calls that cost the calling thread time. `SimThreadCalls` in control.h explains each. */
export interface ThreadCalls {
  initializations: number;
  contextCreations: number;
  contextSets: number;
  moduleLoads: number;
  allocations: number;
  pins: number;
  pageableCopies: number;
  blockingWaits: number;
  spinningWaits: number;
}

export interface SimulationActivity {
  thisThread: ThreadCalls;
  otherThreads: ThreadCalls;
  peakPinnedBytes: number;
}

export interface LoggedLaunch {
  kernel: string;
  grid: [number, number, number];
  block: [number, number, number];
  /** Dynamic shared memory. */
  sharedBytes: number;
}

export interface CardFacts {
  name: string;
  memory: number;
  integrated: boolean;
}

/** `addon/simulator/control.h` explains each of these. */
export interface SimulatorControls {
  cards(): CardFacts[];
  createMachine(
    memory: readonly number[],
    peerAccess: boolean,
    card?: string,
    execute?: boolean,
  ): number;
  destroyMachine(machine: number): void;
  selectMachine(machine: number): boolean;
  stats(machine: number): SimulationStats;
  resources(machine: number): SimulationResources;
  activity(machine: number): SimulationActivity;
  startLaunchLog(machine: number): void;
  finishLaunchLog(machine: number): LoggedLaunch[];
  setPageCache(machine: number, bytes: number): void;
  startFailing(machine: number, call: number, after: number): number;
  stopFailing(machine: number, failure: number): void;
  requireHeadroom(machine: number, bytes: number): void;
  loseContext(machine: number, deviceIndex: number): void;
}

let controls: SimulatorControls | undefined;

function load(): SimulatorControls {
  const loaded = { exports: {} };
  try {
    process.dlopen(loaded, SIMULATOR_PATH);
  } catch (cause) {
    throw loadError('simulator', SIMULATOR_PATH, cause);
  }
  return loaded.exports as SimulatorControls;
}

export function simulator(): SimulatorControls {
  return (controls ??= load());
}
