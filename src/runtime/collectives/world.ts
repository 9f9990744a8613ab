/** This process's membership of an MPI job: joining, one task at a time, and every way to end. */
import { isMainThread } from 'node:worker_threads';
import { dtypeCode } from '../../core/dtype';
import { native } from '../../native/addon';
import type { GroupOutcome, NativeCollective } from '../../native/group-types';
import type { Backend } from '../backend';
import { LentMemory } from '../lent-memory';
import type { View } from '../view';
import { DistributedError } from './error';
import { hasLostSocket, type Launcher } from './launcher';
import { findMpi } from './libraries';
import { ownLocation, type Location } from './location';
import { LEAVING, mismatchError } from './mismatch';

/** The orders are those of addon/distributed/collective.h. */
const PATTERNS = ['allReduce', 'broadcast', 'allGather'] as const;
export const REDUCTIONS = ['sum', 'mean', 'max'] as const;

export interface Collective {
  readonly pattern: (typeof PATTERNS)[number];
  /** Dense. To gather, it has a part for each rank, of which this rank's is filled. */
  readonly view: View;
  readonly reduction?: (typeof REDUCTIONS)[number];
  readonly root?: number;
}

const INIT = 'initProcessGroup';

const LOST_SOCKET =
  "this process lacks the launcher's socket (PMI_FD), which npm, npx and tsx do not pass on. " +
  'Have the launcher start node itself, as in `mpiexec -n 2 node --import tsx train.ts`, or give ' +
  "MPICH's mpiexec the option -pmi-port.";

/** How long a program that caught a fatal error may go on, to log it or to save. */
const GRACE_MS = 5000;

let hasJoined = false;

export class World {
  rank = 0;
  /** By rank. */
  locations: readonly Location[] = [];
  /** The operation that is under way. An exit in the middle of one cannot be orderly. */
  pending: string | undefined = INIT;
  private failure: Error | undefined;

  private constructor(private readonly timeoutMs: number) {}

  static async join(launcher: Launcher, timeoutMs: number): Promise<World> {
    if (!isMainThread) throw new TypeError(`${INIT}: call it on the main thread, not in a worker.`);
    if (hasJoined) {
      const explanation =
        'MPI starts only once in a process. Keep the first group, and pass it on.';
      throw new DistributedError(INIT, 'closed', explanation);
    }
    if (hasLostSocket(launcher)) throw new DistributedError(INIT, 'library', LOST_SOCKET);
    const mpi = findMpi(launcher);
    if (mpi.library === undefined) {
      const explanation = `this process was started by ${launcher.name}. ${mpi.unavailableReason}`;
      throw new DistributedError(INIT, 'library', explanation);
    }

    hasJoined = true;
    const world = new World(timeoutMs);
    process.on('exit', world.onExit);
    const joined = await world.task(INIT, (done) =>
      native().joinGroup(mpi.library, JSON.stringify(ownLocation()), done),
    );
    world.rank = joined.rank;
    world.locations = joined.texts.map((text) => JSON.parse(text) as Location);
    world.pending = undefined;

    // A library that cannot reach the launcher makes each process a job of its own, in silence.
    const { size = Math.max(2, world.size), rank = world.rank } = launcher;
    if (world.size === size && world.rank === rank) return world;
    const explanation =
      `${launcher.name} started this process as rank ${rank} of ${launcher.size ?? 'several'}, ` +
      `but ${mpi.library} (${mpi.version}) made it rank ${world.rank} of ${world.size}. Set ` +
      "MODULE_DEVICE_MPI to the launcher's own libmpi. With srun, pass --mpi=pmix or --mpi=pmi2.";
    throw world.fail(new DistributedError(INIT, 'library', explanation));
  }

  get size(): number {
    return this.locations.length;
  }

  /**
   * Compares `description`, if there is one, with the other ranks', and then runs the collectives.
   * Tells whether every rank said `isOnGpu`.
   */
  async run(
    operation: string,
    description: string | undefined,
    collectives: readonly Collective[],
    isOnGpu = false,
  ): Promise<boolean> {
    const loans: LentMemory[] = [];
    try {
      const wanted = collectives.filter(({ view }) => view.numel > 0);
      for (const collective of wanted) loans.push(this.lend(collective));
      const encoded = wanted.map((collective) => this.encode(collective));
      const { texts, isOnGpuEverywhere } = await this.task(operation, (done) =>
        native().runCollectives(description, isOnGpu, encoded, done),
      );
      if (texts.length === 0) return isOnGpuEverywhere;
      const error = mismatchError(operation, texts);
      // The rank that left may have yet to print why. It ends the job sooner, once it has.
      throw error.reason === 'left' ? this.fail(error, GRACE_MS) : error;
    } finally {
      for (const loan of loans) loan.end();
    }
  }

  /** Every rank must call it. Says why NCCL could not connect them, if it could not. */
  async connectGpus(operation: string, library: string, gpu: Backend): Promise<string | undefined> {
    const { texts } = await this.task(operation, (done) =>
      native().connectGpus(library, gpu.id, done),
    );
    const rank = texts.findIndex((text) => text !== '');
    return rank < 0 ? undefined : `on rank ${rank}, ${texts[rank]}`;
  }

  /**
   * Waits for the other ranks to leave too. It reports a failure and does not throw it, because under
   * `await using` that would hide the error for which this rank is leaving.
   */
  async leave(): Promise<void> {
    if (this.failure) return;
    this.pending = 'close';
    try {
      this.checkLeft(await this.task('close', (done) => native().leaveGroup(LEAVING, done)));
    } catch (error) {
      this.report(error as Error);
    }
  }

  /**
   * Ends the job when this process exits, though not within `delayMs`, or else after the grace
   * period. Returns the error.
   */
  fail<E extends Error>(error: E, delayMs = 0): E {
    if (this.failure) return error;
    this.failure = error;
    native().failGroup(1, delayMs);
    const exit = () => {
      this.report(error);
      process.exit(1);
    };
    setTimeout(exit, GRACE_MS).unref();
    return error;
  }

  checkUsable(operation: string): void {
    if (!this.failure) return;
    const explanation = `the group failed earlier, and the job is ending (${this.failure.message})`;
    throw new DistributedError(operation, 'closed', explanation, { cause: this.failure });
  }

  private lend({ pattern, root, view: { storage } }: Collective): LentMemory {
    const isWritten = pattern !== 'broadcast' || root !== this.rank;
    storage.beginRead('a collective');
    if (isWritten) storage.beginWrite();
    return new LentMemory(storage, isWritten);
  }

  private encode({ pattern, view, reduction = 'sum', root = 0 }: Collective): NativeCollective {
    return {
      pattern: PATTERNS.indexOf(pattern),
      reduction: REDUCTIONS.indexOf(reduction),
      root,
      buffer: view.storage.buffer,
      dtype: dtypeCode(view.dtype),
      offset: view.offset,
      count: pattern === 'allGather' ? view.numel / this.size : view.numel,
    };
  }

  /** Any failure of a task that has started is fatal, since the ranks are then out of step. */
  private async task(operation: string, start: (done: () => void) => void): Promise<GroupOutcome> {
    this.checkUsable(operation);
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      start(resolve);
      timer = setTimeout(resolve, this.timeoutMs);
    });
    clearTimeout(timer);
    return this.finish(operation, 0);
  }

  private finish(operation: string, patienceMs: number): GroupOutcome {
    let outcome: GroupOutcome | undefined;
    try {
      outcome = native().finishGroupTask(patienceMs);
    } catch (cause) {
      const explanation = `${(cause as Error).message}. The job ends.`;
      throw this.fail(new DistributedError(operation, 'communication', explanation, { cause }));
    }
    if (outcome) return outcome;
    const explanation =
      `the other ranks did not all answer within ${this.timeoutMs} ms, so the job ends. One has ` +
      'stalled, or skipped this call. If it only needs longer, raise timeoutMs.';
    throw this.fail(new DistributedError(operation, 'timeout', explanation));
  }

  private checkLeft({ texts }: GroupOutcome): void {
    if (texts.length > 0) throw this.fail(mismatchError('close', texts));
    process.off('exit', this.onExit);
  }

  /** A warning would come too late for a process that is exiting. */
  private report(error: Error): void {
    process.stderr.write(`module-device, rank ${this.rank}: ${error.message}\n`);
  }

  /** Unless this leaves the group, the addon ends the job, once Node has printed any error. */
  private readonly onExit = (status: number): void => {
    if (status !== 0) {
      native().failGroup(status & 0xff || 1, 0);
      return;
    }
    try {
      if (this.failure) throw this.failure;
      if (this.pending) {
        const explanation = 'the process exited during this call, so the job ends. Await it first.';
        throw this.fail(new DistributedError(this.pending, 'left', explanation));
      }
      native().leaveGroup(LEAVING);
      this.checkLeft(this.finish('close', this.timeoutMs));
    } catch (error) {
      this.report(error as Error);
    }
  };
}
