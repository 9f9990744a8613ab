/** One parameter of an optimizer, with the state that follows it from device to device. */
import { strengthen, weaken, type Weak } from '../runtime/weak';
import { fill } from '../runtime/launch';
import { outsideScopes } from '../runtime/tidy-scope';
import type { Storage } from '../runtime/storage';
import type { View } from '../runtime/view';
import { tensor } from '../tensor/create';
import type { Holder } from '../tensor/handle';
import { Tensor } from '../tensor/tensor';
import { ownsItsTensors } from '../tensor/unseen';
import type { Options } from './param-groups';

/** The name of the count of steps among a slot's entries in a state dict. */
export const STEP_NAME = 'step';

export interface SlotGroup {
  /** The object in `paramGroups`, which users may change. */
  readonly options: Options;
  readonly slots: readonly Slot[];
  /** The state that the optimizer declares for these options, if it declares any. */
  readonly stateNames: (options: Options) => readonly string[] | undefined;
}

/** The values of a tensor at one moment. It does not keep them alive. */
class Stamp {
  private readonly storage: Weak<Storage>;
  private readonly version: number;

  constructor({ lastView: { storage } }: Tensor, earlier?: Stamp) {
    // A weak reference takes memory for as long as its target lives.
    const isSame = earlier && strengthen(earlier.storage) === storage;
    this.storage = isSame ? earlier.storage : weaken(storage);
    this.version = storage.version;
  }

  matches({ lastView: { storage } }: Tensor): boolean {
    return strengthen(this.storage) === storage && storage.version === this.version;
  }
}

/** Spares a tensor from `tidy`. It is weak, so that a model does not keep old optimizers alive. */
class SlotHolder implements Holder {
  constructor(readonly slot: Weak<Slot>) {}

  path(): undefined {
    return undefined;
  }

  dropState(): void {
    strengthen(this.slot)?.replaceState(new Map(), 0);
  }
}

/** An optimizer that was collected never took its holders back. */
function isAbandoned(holder: Holder): boolean {
  return holder instanceof SlotHolder && !strengthen(holder.slot);
}

/** The count of steps as a state dict shows it, and the state that it counts for. */
interface Counter {
  readonly tensor: Tensor;
  readonly stateStorage: Weak<Storage>;
}

export class Slot {
  /** How often the parameter has been updated. Steps that found it without a gradient do not count. */
  steps = 0;
  /** Dense float32 tensors of the parameter's shape. There are none before its first update. */
  readonly state = new Map<string, Tensor>();
  /** The parameter as its master copy last wrote it. */
  private written: Stamp | undefined;
  /** The gradient that it took in a step which then failed at a later parameter. */
  private applied: Stamp | undefined;
  private counter: Counter | undefined;
  private readonly holder = new SlotHolder(weaken<Slot>(this));

  constructor(
    readonly parameter: Tensor,
    readonly index: number,
  ) {
    ownsItsTensors(this);
    const others = (parameter.holders ?? []).filter((holder) => !isAbandoned(holder));
    parameter.holders = [...others, this.holder];
  }

  /** For messages. */
  get name(): string {
    return this.parameter.path() ?? `parameter ${this.index}`;
  }

  /**
   * A new handle on the count of steps. It sees later steps for as long as a handle on the state
   * does, so that a state dict that was kept never pairs new averages with an old count.
   */
  shareSteps(): Tensor {
    return this.currentCounter()?.detach() ?? this.newCount();
  }

  isAsLastWritten(): boolean {
    return this.written?.matches(this.parameter) ?? false;
  }

  hasApplied(gradient: Tensor): boolean {
    return this.applied?.matches(gradient) ?? false;
  }

  markApplied(gradient: Tensor | undefined): void {
    this.applied = gradient && new Stamp(gradient);
  }

  /** Ends an update, and takes hold of the state that was new in it. */
  countStep(added: ReadonlyMap<string, View>, usedMaster: boolean): void {
    this.steps++;
    if (added.size > 0) this.addState(added);
    this.written = usedMaster ? new Stamp(this.parameter, this.written) : undefined;

    const view = this.counter && this.currentCounter()?.view;
    if (!view) return;
    view.storage.beginWrite();
    fill(view, this.steps);
  }

  /** Releases the present state, and takes hold of the given views in its place. */
  replaceState(views: ReadonlyMap<string, View>, steps: number): void {
    this.steps = steps;
    this.written = this.applied = undefined;
    this.dropCounter();
    for (const old of this.state.values()) old.dispose();
    this.state.clear();
    this.addState(views);
  }

  release(): void {
    this.replaceState(new Map(), 0);
    this.parameter.holders = this.parameter.holders?.filter((holder) => holder !== this.holder);
  }

  private addState(views: ReadonlyMap<string, View>): void {
    const attached = (this.parameter.attachedState ?? []).filter(
      (state) => strengthen(state)?.isDisposed === false,
    );
    for (const [name, view] of views) {
      const state = outsideScopes(() => new Tensor(view));
      this.state.set(name, state);
      attached.push(weaken(state));
    }
    this.parameter.attachedState = attached.length > 0 ? attached : undefined;
  }

  private newCount(): Tensor {
    return tensor(this.steps, { dtype: 'int64' });
  }

  /** There is none without state. A move leaves handles on the state behind, and so the counter. */
  private currentCounter(): Tensor | undefined {
    const storage = [...this.state.values()].at(0)?.lastView.storage;
    if (!storage) return undefined;
    if (!this.counter || strengthen(this.counter.stateStorage) !== storage) {
      this.dropCounter();
      const count = outsideScopes(() => this.newCount());
      this.counter = { tensor: count, stateStorage: weaken(storage) };
    }
    return this.counter.tensor;
  }

  private dropCounter(): void {
    this.counter?.tensor.dispose();
    this.counter = undefined;
  }
}
