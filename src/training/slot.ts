/** One parameter of an optimizer, with the state that follows it from device to device. */
import { strengthen, weaken } from '../native/addon';
import type { Weak } from '../native/types';
import { outsideScopes } from '../runtime/scope';
import type { View } from '../runtime/view';
import type { Holder } from '../tensor/handle';
import { Tensor } from '../tensor/tensor';

/** Spares a tensor from `tidy`. It is weak, so that a model does not keep old optimizers alive. */
class SlotHolder implements Holder {
  constructor(readonly slot: Weak<Slot>) {}

  path(): undefined {
    return undefined;
  }
}

/** An optimizer that was collected never took its holders back. */
function isAbandoned(holder: Holder): boolean {
  return holder instanceof SlotHolder && !strengthen(holder.slot);
}

export class Slot {
  /** How often the parameter has been updated. Steps that found it without a gradient do not count. */
  steps = 0;
  /** Dense float32 tensors of the parameter's shape. There are none before its first update. */
  state: readonly Tensor[] = [];
  private readonly holder = new SlotHolder(weaken<Slot>(this));

  constructor(
    readonly parameter: Tensor,
    readonly index: number,
  ) {
    const others = (parameter.holders ?? []).filter((holder) => !isAbandoned(holder));
    parameter.holders = [...others, this.holder];
  }

  /** For messages. */
  get name(): string {
    return this.parameter.path() ?? `parameter ${this.index}`;
  }

  /** Releases the present state, and takes hold of the given views in its place. */
  replaceState(views: readonly View[]): void {
    for (const tensor of this.state) tensor.dispose();
    this.state = outsideScopes(() => views.map((view) => new Tensor(view)));

    const others = (this.parameter.followers ?? []).filter(
      (follower) => strengthen(follower)?.isDisposed === false,
    );
    const followers = [...others, ...this.state.map(weaken)];
    this.parameter.followers = followers.length > 0 ? followers : undefined;
  }

  release(): void {
    this.replaceState([]);
    this.parameter.holders = this.parameter.holders?.filter((holder) => holder !== this.holder);
  }
}
