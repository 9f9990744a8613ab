/** Finds the modules that a transaction concerns, in whichever model they are. */
import type { Device } from '../core/device';
import { sizeOf } from '../core/dtype';
import type { Tensor } from '../tensor/tensor';
import { changesDevice, ownersConcerned, targetDeviceOf, type Change, type Plan } from './plan';
import { withAncestors, type ModuleState } from './state';
import { devicesOf, summaryOf } from './summary';
import { tensorsOf } from './tree';

/** A module with hooks or a check, in whose tree a parameter or buffer is to change device. */
export interface Listener {
  readonly state: ModuleState;
  /** Its devices before the move. */
  readonly from: readonly Device[];
  /** Where its moving tensors are to compute, in tree order. */
  readonly targets: readonly Device[];
  readonly bytes: number;
}

function isListening({ settings, hooks, disposed }: ModuleState): boolean {
  const hookCount = hooks.length + settings.afterHooks.length + settings.beforeHooks.length;
  return !disposed && (hookCount > 0 || settings.checksCompatibility);
}

/** Those of `states` that `starts` lead to, in tree order, with parents first and with parents last. */
function walk(starts: Iterable<ModuleState>, states: ReadonlySet<ModuleState>) {
  const parentsFirst = new Set<ModuleState>();
  const childrenFirst: ModuleState[] = [];
  const visit = (state: ModuleState): void => {
    if (!states.has(state) || parentsFirst.has(state)) return;
    parentsFirst.add(state);
    for (const field of state.fields.values()) {
      if (field.kind === 'child') visit(field.child);
    }
    childrenFirst.push(state);
  };
  for (const state of starts) visit(state);
  return { parentsFirst, childrenFirst };
}

export class Audience {
  /** Children before parents. */
  readonly listeners: readonly Listener[];
  private readonly moves: readonly Change[];
  /** The modules in whose tree something moves. Walks keep to them, and skip the rest of a model. */
  private readonly affected: ReadonlySet<ModuleState>;
  private movesByTensor: Map<Tensor, Change> | undefined;

  constructor(root: ModuleState, plan: Plan) {
    this.moves = plan.changes.filter(changesDevice);

    const owners: ModuleState[] = [];
    for (const change of this.moves) {
      for (const owner of ownersConcerned(change)) owners.push(owner);
    }
    const affected = withAncestors(owners);
    this.affected = affected;
    const listening = [...affected].filter(isListening);
    const ordered =
      listening.length > 1
        ? walk([root, ...affected], affected).childrenFirst.filter(isListening)
        : listening;
    this.listeners = ordered.flatMap((state) => this.viewOf(state) ?? []);
  }

  /** The transaction as one module sees it, or `undefined` if nothing that counts for it moves. */
  viewOf(state: ModuleState): Listener | undefined {
    this.movesByTensor ??= new Map(this.moves.map((change) => [change.tensor, change]));
    const { hasWeights } = summaryOf(state);
    const counted = new Set<Change>();
    const targets = new Set<Device>();
    let bytes = 0;

    const { parentsFirst } = walk([state], this.affected);
    const modules = Array.from(parentsFirst, (member) => ({ state: member, path: '' }));
    for (const { tensor, role, owner } of tensorsOf(modules)) {
      const change = this.movesByTensor.get(tensor);
      if (!change || counted.has(change)) continue;
      if (role === 'dummy' && (hasWeights || !summaryOf(owner).reliesOnDummy)) continue;
      counted.add(change);
      targets.add(targetDeviceOf(change));
      bytes += tensor.numel * sizeOf(change.destination.dtype);
    }
    if (counted.size === 0) return undefined;
    return { state, from: devicesOf(state.module), targets: [...targets], bytes };
  }
}
