/** Finds the modules that a transaction concerns, in whichever model they are. */
import type { Device } from '../core/device';
import { sizeOf } from '../core/dtype';
import type { Tensor } from '../tensor/tensor';
import { changesDevice, targetDeviceOf, type Change, type Plan } from './plan';
import { ownersOf, withAncestors, type ModuleState } from './state';
import { devicesOf, summaryOf } from './summary';
import { modulesOf, tensorsOf } from './tree';

/** A module with hooks or a check, in whose tree a parameter or buffer is to change device. */
export interface Listener {
  readonly state: ModuleState;
  /** Its devices before the move. */
  readonly from: readonly Device[];
  /** Where its moving tensors are to compute, in tree order. */
  readonly targets: readonly Device[];
  readonly bytes: number;
}

function isListening({ settings, hooks }: ModuleState): boolean {
  const hookCount = hooks.length + settings.afterHooks.length + settings.beforeHooks.length;
  return hookCount > 0 || settings.checksCompatibility;
}

function childrenFirst(root: ModuleState, states: ReadonlySet<ModuleState>): ModuleState[] {
  const unvisited = new Set(states);
  const ordered: ModuleState[] = [];
  const visit = (state: ModuleState): void => {
    if (!unvisited.delete(state)) return;
    for (const field of state.fields.values()) {
      if (field.kind === 'child') visit(field.child);
    }
    ordered.push(state);
  };
  visit(root);
  states.forEach(visit);
  return ordered;
}

export class Audience {
  /** Children before parents. */
  readonly listeners: readonly Listener[];
  private readonly moves: readonly Change[];
  private movesByTensor: Map<Tensor, Change> | undefined;

  constructor(root: ModuleState, plan: Plan) {
    this.moves = plan.changes.filter(changesDevice);

    const owners = this.moves.flatMap(({ tensor }) => ownersOf(tensor));
    const affected = withAncestors(owners);
    const listening = [...affected].filter(isListening);
    const ordered =
      listening.length > 1 ? childrenFirst(root, affected).filter(isListening) : listening;
    this.listeners = ordered.flatMap((state) => this.viewOf(state) ?? []);
  }

  /** The transaction as one module sees it, or `undefined` if nothing that counts for it moves. */
  viewOf(state: ModuleState): Listener | undefined {
    this.movesByTensor ??= new Map(this.moves.map((change) => [change.tensor, change]));
    const { hasWeights } = summaryOf(state);
    const counted = new Set<Change>();
    const targets = new Set<Device>();
    let bytes = 0;

    for (const { tensor, role } of tensorsOf(modulesOf(state))) {
      const change = this.movesByTensor.get(tensor);
      if (!change || counted.has(change) || (hasWeights && role === 'dummy')) continue;
      counted.add(change);
      targets.add(targetDeviceOf(change));
      bytes += tensor.numel * sizeOf(change.destination.dtype);
    }
    if (counted.size === 0) return undefined;
    return { state, from: devicesOf(state.module), targets: [...targets], bytes };
  }
}
