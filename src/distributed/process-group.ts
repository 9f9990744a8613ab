/** The processes of one job, and the order in which their collectives run. */
import { checkArity } from '../core/arguments';
import { checkInteger, checkOptions } from '../core/checks';
import type { Device } from '../core/device';
import type { Module } from '../module/module';
import { DistributedError } from '../runtime/collectives/error';
import { backendOfRank, GpuRoute } from '../runtime/collectives/gpu-route';
import { findLauncher } from '../runtime/collectives/launcher';
import { World } from '../runtime/collectives/world';
import { shareCores } from '../runtime/threads';
import type { Tensor } from '../tensor/tensor';
import { ownsItsTensors } from '../tensor/unseen';
import { Call, type Peers } from './call';
import * as collectives from './collectives';
import { GradientAverager } from './gradients';

/** The options of `initProcessGroup`. */
export interface ProcessGroupOptions {
  /** How long any call may wait for the other ranks before the job ends. It defaults to 10 minutes. */
  timeoutMs?: number;
}

/**
 * The processes of one job. Every rank must make the same calls in the same order. They run one
 * after another, off the main thread: leave their tensors alone until they have settled.
 */
export interface ProcessGroup extends AsyncDisposable {
  /** This process's number, from 0. */
  readonly rank: number;
  /** The number of processes. */
  readonly size: number;
  /** This process's number among those on its machine. */
  readonly localRank: number;
  /** `cuda:localRank`, or `cpu` without a GPU. If the machine shows fewer GPUs, ranks share them. */
  readonly device: Device;

  /** Replaces the tensor's values, on every rank, with their sum, mean or maximum over the ranks. */
  allReduce(tensor: Tensor, options?: collectives.AllReduceOptions): Promise<void>;
  /** Replaces the tensor's values with those of rank `root`, which defaults to 0. */
  broadcast(tensor: Tensor, root?: number): Promise<void>;
  /** Every rank's tensor, stacked along a new first dimension. No gradient passes through it. */
  allGather(tensor: Tensor): Promise<Tensor>;
  /** Waits until every rank has called it. */
  barrier(): Promise<void>;
  /** Gives a model the parameters and buffers that it has on rank `root`, which defaults to 0. */
  broadcastModule(module: Module, root?: number): Promise<void>;
  /**
   * Replaces each `grad` with its mean over the ranks. A rank that has none adds zeros, and gets the
   * mean too. One that no rank has stays absent.
   */
  averageGradients(parameters: Iterable<Tensor>): Promise<void>;
  /**
   * Waits for every rank to close, and ends MPI. If another goes on instead, this says so on stderr
   * and the job fails. A process that exits with status 0 closes by itself.
   */
  close(): Promise<void>;
}

const DEFAULT_TIMEOUT_MS = 600_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

class Group implements ProcessGroup {
  readonly rank: number = 0;
  readonly size: number = 1;
  readonly localRank: number = 0;
  readonly #peers: Peers | undefined;
  readonly #gradients = new GradientAverager();
  /** Settles when the last call has, and is unset while none is under way. */
  #lastCall: Promise<unknown> | undefined;
  #closing: Promise<void> | undefined;

  constructor(world?: World) {
    ownsItsTensors(this);
    if (!world) return;
    const own = world.locations[world.rank];
    const local = world.locations.filter(({ host }) => host === own.host);
    this.rank = world.rank;
    this.size = world.size;
    this.localRank = local.indexOf(own);
    this.#peers = { world, gpuRoute: new GpuRoute(world, this.localRank) };
    // A launcher may have bound each rank to cores of its own.
    shareCores(local.filter(({ processors }) => processors === own.processors).length);
  }

  get device(): Device {
    return backendOfRank(this.localRank).device;
  }

  allReduce(tensor: Tensor, options?: collectives.AllReduceOptions): Promise<void> {
    return this.#call('allReduce', arguments, 2, (call) =>
      collectives.allReduce(call, tensor, options),
    );
  }

  broadcast(tensor: Tensor, root = 0): Promise<void> {
    return this.#call('broadcast', arguments, 2, (call) =>
      collectives.broadcast(call, this, tensor, root),
    );
  }

  allGather(tensor: Tensor): Promise<Tensor> {
    return this.#call('allGather', arguments, 1, (call) =>
      collectives.allGather(call, this, tensor),
    );
  }

  barrier(): Promise<void> {
    return this.#call('barrier', arguments, 0, collectives.barrier);
  }

  broadcastModule(module: Module, root = 0): Promise<void> {
    return this.#call('broadcastModule', arguments, 2, (call) =>
      collectives.broadcastModule(call, this, module, root),
    );
  }

  averageGradients(parameters: Iterable<Tensor>): Promise<void> {
    return this.#call('averageGradients', arguments, 1, (call) =>
      this.#gradients.average(call, parameters),
    );
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#inTurn(async () => {
      this.#gradients.release();
      await this.#peers?.world.leave();
    }));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #call<T>(
    operation: string,
    given: IArguments,
    arity: number,
    run: (call: Call) => Promise<T>,
  ): Promise<T> {
    if (this.#closing) {
      const explanation = 'the group is closed. Close it after its last collective.';
      return Promise.reject(new DistributedError(operation, 'closed', explanation));
    }
    return this.#inTurn(async () => {
      this.#peers?.world.checkUsable(operation);
      const call = new Call(operation, this.#peers);
      try {
        checkArity(operation, given, arity);
        return await run(call);
      } catch (error) {
        await call.abandon(error);
        throw error;
      } finally {
        call.end();
      }
    });
  }

  /** Starts `action` now, or when the calls before it have settled. */
  async #inTurn<T>(action: () => Promise<T>): Promise<T> {
    const result = this.#lastCall ? this.#lastCall.then(action) : action();
    const settled = result.catch(() => {});
    this.#lastCall = settled;
    try {
      return await result;
    } finally {
      if (this.#lastCall === settled) this.#lastCall = undefined;
    }
  }
}

/**
 * Joins the other processes that a launcher such as `mpiexec` has started. Without a launcher it
 * gives a group of one, which needs no MPI. Unless `setNumThreads` was called, ranks that may use
 * the same cores divide them.
 */
export async function initProcessGroup(options: ProcessGroupOptions = {}): Promise<ProcessGroup> {
  checkArity('initProcessGroup', arguments, 1);
  checkOptions('initProcessGroup', options, ['timeoutMs']);
  const { timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  if (timeoutMs !== Infinity) checkInteger('initProcessGroup', 'timeoutMs', timeoutMs, 1);

  const launcher = findLauncher();
  return new Group(launcher && (await World.join(launcher, Math.min(timeoutMs, LONGEST_TIMER_MS))));
}
