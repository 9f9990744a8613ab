/**
 * The one way in which a module changes place: plan, check, stage, commit, notify. It is a two-phase
 * commit whose participants are the tree's tensors, as one batch, and each of its Movables. Until the
 * commit none has changed, so to roll back is only to drop what was staged.
 */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { untilAborted } from '../core/abort';
import { OutOfMemoryError } from '../core/errors';
import type { Backend } from '../runtime/backend';
import { freeingInBackground } from '../runtime/background-free';
import type { TransferOptions } from '../runtime/copy';
import { outsideScopes } from '../runtime/tidy-scope';
import { transferChannel } from '../runtime/transfer-channel';
import { publishTransfer } from '../tensor/transfer';
import { affectedModules, hasHooksOrChecks, type AffectedModule } from './affected-modules';
import type { Wait } from './callbacks';
import { checkAvailability, checkCapacity } from './compatibility';
import { checkNotDisposed, enqueue, withLock } from './lock';
import { deviceOfMovable, MovableMove, type Movable, type StagedMove } from './movable';
import { planChanges, type MovableTarget, type Relocation } from './plan';
import { Snapshot } from './snapshot';
import type { ModuleState } from './state';
import { TensorMove } from './tensor-move';
import { TransferHooks, transferOf } from './transfer-hooks';

/** From this many tensors on, each stage of planning takes milliseconds. */
const MANY_CHANGES = 2000;

/** A step that pauses at each promise that a user's callback returns. */
type Step = Generator<Wait, void>;

function runStep(step: Step): void {
  for (const wait of step) wait.withoutWaiting();
}

async function runStepAsync(step: Step, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  for (const wait of step) await untilAborted(wait.promise, signal);
  signal?.throwIfAborted();
}

class Transaction {
  private readonly startedAt = performance.now();
  private readonly hooks = new TransferHooks();
  private readonly tensors: TensorMove;
  /** The Movables that have been asked to prepare. */
  private readonly prepared = new Map<Movable, MovableMove>();
  /** Those that the latest plan moves. */
  private movables: readonly MovableTarget[] = [];
  private affected: readonly AffectedModule[] = [];
  /** Only for a large plan in an asynchronous transaction. */
  private snapshot: Snapshot | undefined;
  /** What the hooks and the Movables threw after the point of no return. */
  private readonly errors: unknown[] = [];

  constructor(
    private readonly root: ModuleState,
    private readonly relocation: Relocation,
  ) {
    this.tensors = new TensorMove(relocation);
  }

  run(): void {
    try {
      runStep(this.planAndCheck());
      checkCapacity(this.tensors.batch, this.affected);
      runStep(this.prepareMovables());
      this.tensors.finish();
    } catch (error) {
      const backends = this.tensors.backends();
      this.rollback();
      throw this.failure(error, backends);
    }
    this.commit();
    this.tensors.release();
    this.notify();
  }

  async runAsync(options: TransferOptions): Promise<void> {
    try {
      await this.stageAsync(options);
      // No await may come between the last plan and the commit.
      for (const wait of this.catchUp()) await untilAborted(wait.promise, options.signal);
      options.signal?.throwIfAborted();
      this.tensors.finish();
    } catch (error) {
      const backends = this.tensors.backends();
      await freeingInBackground(() => this.rollback());
      throw this.failure(error, backends);
    }

    const freed = [freeingInBackground(() => this.commit()), this.releaseInBackground()];
    try {
      // With no await since the commit, no other code sees the new device before the hooks have run.
      this.notify();
    } finally {
      await Promise.all(freed);
    }
  }

  private async releaseInBackground(): Promise<void> {
    if (this.tensors.requests.length >= MANY_CHANGES) await yieldToEventLoop();
    await freeingInBackground(() => this.tensors.release());
  }

  private async stageAsync(options: TransferOptions): Promise<void> {
    const { signal } = options;
    const { batch } = this.tensors;
    await runStepAsync(this.planAndCheck({ mayYield: true }), signal);
    await batch.initializeBackends();
    checkCapacity(batch, this.affected);
    if (this.relocation.stage) {
      const { exactFit, replan } = await this.relocation.stage(signal);
      batch.exactFit = exactFit;
      if (replan) await runStepAsync(this.planAndCheck({ mayYield: true }), signal);
    }
    await runStepAsync(this.prepareMovables({ mayYield: true }), signal);
    await batch.runAsync(options);
    await this.relocation.beforeCommit?.();
    signal?.throwIfAborted();
  }

  /** The module stayed usable, so its tensors may have been written to, replaced or added to. */
  private *catchUp(): Step {
    // A relocation with steps of its own may have new destinations for an unchanged tree.
    if (!this.relocation.beforeCommit && this.snapshot?.isCurrent()) return;
    yield* this.planAndCheck();
    yield* this.prepareMovables();
  }

  /** Runs the rules and before-hooks. They may edit the tree, so it then plans again. */
  private *planAndCheck({ mayYield = false } = {}): Step {
    const { root } = this;
    const isWanted = (state: ModuleState) =>
      hasHooksOrChecks(state) || (state === root && transferChannel.hasSubscribers);

    for (;;) {
      checkNotDisposed(root);
      // A new plan would take a device that was closed meanwhile for one that never existed.
      this.tensors.batch.checkTargetsAreOpen();
      const plan = planChanges(root, this.relocation);
      const isLarge = mayYield && plan.changes.length >= MANY_CHANGES;
      this.snapshot = isLarge ? new Snapshot(plan) : undefined;
      if (!(yield* this.survivesPause())) break;

      this.movables = plan.movables.filter(
        ({ movable, target }) => deviceOfMovable(movable) !== target,
      );
      this.affected = affectedModules(root, plan, this.movables, isWanted);
      checkAvailability(plan, this.affected, this.relocation.deviceFor?.(root));
      if (yield* this.hooks.runBefore(this.affected)) continue;
      if (!(yield* this.survivesPause())) break;

      this.tensors.follow(plan);
      return;
    }
    // The tree is being edited, and might be again at every pause.
    yield* this.planAndCheck();
  }

  /** Gives way to the event loop if the plan is large. Returns whether the plan is still right. */
  private *survivesPause(): Generator<Wait, boolean> {
    if (!this.snapshot) return true;
    yield { promise: yieldToEventLoop(), withoutWaiting: () => undefined };
    return this.snapshot.isCurrent();
  }

  /** One after another, so that a failure spares the rest their work. They too may edit the tree. */
  private *prepareMovables({ mayYield = false } = {}): Step {
    for (;;) {
      const unprepared = this.movables.filter(
        ({ movable, target }) => this.prepared.get(movable)?.target !== target,
      );
      if (unprepared.length === 0) return;
      for (const { movable, target, path } of unprepared) {
        checkNotDisposed(this.root);
        this.prepared.get(movable)?.rollback();
        const move = new MovableMove(movable, target, path);
        this.prepared.set(movable, move);
        yield* move.prepare(this.relocation.operation);
      }
      yield* this.planAndCheck({ mayYield });
    }
  }

  private participants(): StagedMove[] {
    return [this.tensors, ...this.prepared.values()];
  }

  private rollback(): void {
    for (const participant of this.participants().reverse()) participant.rollback();
  }

  private commit(): void {
    // A Movable may have left the tree, or gone to the target by itself, since it was prepared.
    const wanted = new Set(this.movables.map(({ movable }) => this.prepared.get(movable)));
    for (const participant of this.participants()) {
      try {
        if (participant instanceof MovableMove && !wanted.has(participant)) participant.rollback();
        else participant.commit();
      } catch (error) {
        this.errors.push(error);
      }
    }
  }

  /** Gives back to the driver what the attempt left in the cache, words its error, and reports it. */
  private failure(cause: unknown, backends: readonly Backend[]): unknown {
    for (const backend of backends) {
      if (!backend.isAccelerator || backend.closed) continue;
      try {
        backend.emptyCache();
      } catch {
        // A lost device has nothing to give back, and the first error is the one that matters.
      }
    }
    const isOurs = cause instanceof OutOfMemoryError && backends.length > 0;
    const error = isOurs ? new OutOfMemoryError(cause, this.relocation.outOfMemoryRemedy) : cause;
    this.hooks.runFailed(error);
    return error;
  }

  private notify(): void {
    const { root, affected, errors } = this;
    const milliseconds = performance.now() - this.startedAt;
    if (transferChannel.hasSubscribers) {
      const whole = affected.find(({ state }) => state === root);
      outsideScopes(() => {
        if (whole) {
          transferChannel.publish({ module: root.module, ...transferOf(whole, milliseconds) });
        } else {
          // No parameter or buffer changed device, but a cache or a gradient may have.
          publishTransfer(this.tensors.requests, this.startedAt);
        }
      });
    }
    this.hooks.runAfter(affected, milliseconds, errors);

    if (errors.length === 1) throw errors[0];
    if (errors.length > 1) {
      throw new AggregateError(errors, `${errors.length} transfer hooks threw. The move stands.`);
    }
  }
}

/** Runs a transaction to its end. The caller has found the tree idle, with `checkIdle`. */
export function relocate(root: ModuleState, relocation: Relocation): void {
  withLock(root, () => new Transaction(root, relocation).run());
}

/** As `relocate`, off the main thread. The caller holds the tree's lock, from `enqueue`. */
export function relocateLocked(
  root: ModuleState,
  relocation: Relocation,
  options: TransferOptions,
): Promise<void> {
  return new Transaction(root, relocation).runAsync(options);
}

/** As `relocate`, off the main thread, after the pending transactions that overlap the tree. */
export function relocateAsync(
  root: ModuleState,
  relocation: Relocation,
  { signal, onProgress }: TransferOptions,
): Promise<void> {
  return enqueue(root, signal, (lockSignal) =>
    relocateLocked(root, relocation, { signal: lockSignal, onProgress }),
  );
}
