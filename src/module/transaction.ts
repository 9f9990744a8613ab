/**
 * The one way in which a module's tensors change place: plan, check, stage, commit, notify. Until
 * the commit nothing of the module has changed, so to roll back is only to drop what was staged.
 */
import { OutOfMemoryError } from '../core/errors';
import { native } from '../native/addon';
import type { Backend } from '../runtime/backend';
import type { TransferOptions } from '../runtime/copy';
import { outsideScopes } from '../runtime/scope';
import { Shipment, warmUp, type Order } from '../runtime/shipment';
import { freeingInBackground } from '../runtime/storage';
import { transferChannel, type Transfer } from '../runtime/transfer-channel';
import { changesNothing, orderFor, publishTransfer } from '../tensor/transfer';
import { Audience, type Listener } from './audience';
import { enqueue, whileBusy } from './claims';
import { checkAvailability, checkCapacity, checkRules } from './compatibility';
import { commitChanges, planChanges, type Change, type Plan, type Relocation } from './plan';
import type { ModuleState } from './state';
import { devicesOf } from './summary';

function orderForChange({ tensor, destination: { source, device, dtype } }: Change): Order {
  const view = source ?? tensor.view;
  // A tensor that stays keeps its back end, even if a simulation has since taken the device's name.
  return orderFor(view, { device: view.backend.device === device ? undefined : device, dtype });
}

class Transaction {
  private readonly startedAt = performance.now();
  private readonly shipment = new Shipment([]);
  /** The modules whose rules and before-hooks have had their say. */
  private readonly consulted = new Set<ModuleState>();
  private plan: Plan = { modules: [], changes: [] };
  private orders: readonly Order[] = [];
  private listeners: readonly Listener[] = [];
  private published: Listener | undefined;

  constructor(
    private readonly root: ModuleState,
    private readonly relocation: Relocation,
  ) {}

  run(): void {
    try {
      this.prepare();
      checkCapacity(this.shipment, this.listeners);
      this.shipment.deliver();
    } catch (error) {
      const backends = this.backends();
      this.shipment.release();
      throw this.failure(error, backends);
    }
    this.commit();
    this.notify();
  }

  async runAsync(options: TransferOptions): Promise<void> {
    try {
      this.prepare();
      await Promise.all(this.backends().map(warmUp));
      checkCapacity(this.shipment, this.listeners);
      if (this.relocation.stage) {
        const { isTight } = await this.relocation.stage(options.signal);
        this.shipment.isTight = isTight;
        options.signal?.throwIfAborted();
        this.prepare();
      }
      await this.shipment.deliverAsync(options);
      await this.relocation.beforeCommit?.();

      // The module stayed usable, so its tensors may have been written to, replaced or added to.
      options.signal?.throwIfAborted();
      this.prepare();
      this.shipment.deliver();
    } catch (error) {
      const backends = this.backends();
      await freeingInBackground(() => this.shipment.release());
      throw this.failure(error, backends);
    }

    const freed = freeingInBackground(() => this.commit());
    try {
      // With no await since the commit, no other code sees the new device before the hooks have run.
      this.notify();
    } finally {
      await freed;
    }
  }

  /** Plans, and consults the modules concerned. They may edit the tree, so it then plans again. */
  private prepare(): void {
    let audience: Audience;
    do {
      this.plan = planChanges(this.root, this.relocation);
      audience = new Audience(this.root, this.plan);
      this.listeners = audience.listeners;
      checkAvailability(this.plan, this.listeners);
    } while (outsideScopes(() => this.consultNewListeners()));

    const isPublished = transferChannel.hasSubscribers;
    this.published = isPublished ? audience.viewOf(this.root) : undefined;
    this.orders = this.plan.changes.map(orderForChange);
    this.shipment.replaceOrders(this.orders.filter((order) => !changesNothing(order)));
  }

  /** Returns whether any rule or before-hook ran. */
  private consultNewListeners(): boolean {
    const newcomers = this.listeners.filter(({ state }) => !this.consulted.has(state));
    for (const listener of newcomers) {
      this.consulted.add(listener.state);
      whileBusy(listener.state, () => checkRules(listener));
    }
    for (const { state, targets } of newcomers) {
      for (const hook of state.settings.beforeHooks) {
        whileBusy(state, () => hook(state.module, targets[0]));
      }
    }
    return newcomers.some(
      ({ state: { settings } }) => settings.rules.length + settings.beforeHooks.length > 0,
    );
  }

  private backends(): Backend[] {
    return [...this.shipment.bytesByBackend().keys()];
  }

  /** Gives back to the driver what the attempt left in the cache, and words its error. */
  private failure(error: unknown, backends: readonly Backend[]): unknown {
    for (const backend of backends) {
      if (backend.device.type !== 'cuda' || backend.closed) continue;
      try {
        native().emptyCache(backend.id);
      } catch {
        // A lost device has nothing to give back, and the first error is the one that matters.
      }
    }
    const isOurs = error instanceof OutOfMemoryError && backends.length > 0;
    return isOurs ? new OutOfMemoryError(error, this.relocation.outOfMemoryRemedy) : error;
  }

  private commit(): void {
    const views = this.orders.map((order) =>
      changesNothing(order) ? order.view : this.shipment.viewFor(order),
    );
    commitChanges(this.plan, views);
    this.relocation.onCommit?.(this.plan.modules);
    this.shipment.release();
  }

  /** Runs every hook, whatever the others do, and then throws what they threw. */
  private notify(): void {
    const milliseconds = performance.now() - this.startedAt;
    const transferOf = ({ state, from, bytes }: Listener): Transfer =>
      Object.freeze({ from, to: devicesOf(state.module), bytes, milliseconds });

    const calls = this.listeners.flatMap((listener) => {
      const { state } = listener;
      const hooks = [...state.settings.afterHooks, ...state.hooks.map(({ hook }) => hook)];
      return hooks.map((hook) => ({ listener, hook }));
    });

    const errors: unknown[] = [];
    outsideScopes(() => {
      if (this.published) {
        transferChannel.publish({ module: this.root.module, ...transferOf(this.published) });
      } else {
        // No parameter or buffer changed device, but a cache or a gradient may have.
        publishTransfer(this.orders, this.startedAt);
      }
      for (const { listener, hook } of calls) {
        try {
          // Read only now, since an earlier hook may have moved another part of this tree.
          const transfer = transferOf(listener);
          const { state } = listener;
          whileBusy(state, () => hook(state.module, transfer.to[0], transfer));
        } catch (error) {
          errors.push(error);
        }
      }
    });

    if (errors.length === 1) throw errors[0];
    if (errors.length > 1) {
      throw new AggregateError(errors, `${errors.length} transfer hooks threw. The move stands.`);
    }
  }
}

/** Runs a transaction to its end. The caller has found the tree idle, with `checkIdle`. */
export function relocate(root: ModuleState, relocation: Relocation): void {
  whileBusy(root, () => new Transaction(root, relocation).run());
}

/** As `relocate`, off the main thread. The caller holds a claim on the tree, from `enqueue`. */
export function relocateClaimed(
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
  return enqueue(root, signal, (claimSignal) =>
    relocateClaimed(root, relocation, { signal: claimSignal, onProgress }),
  );
}
