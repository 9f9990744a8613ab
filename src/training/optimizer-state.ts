/** An optimizer's state as a Map of tensors, which a safetensors file can hold as it is. */
import { showList } from '../core/checks';
import { CheckpointError } from '../core/errors';
import { isFloat } from '../core/dtype';
import { sameShape, showShape } from '../core/shape';
import { checkTensorMap } from '../module/state-dict';
import { hostBackend } from '../runtime/backend';
import { withTemporaries } from '../runtime/scope';
import { View } from '../runtime/view';
import { tensor } from '../tensor/create';
import { writeInto } from '../tensor/ops/write';
import type { Tensor } from '../tensor/tensor';
import type { Rule, Settings } from './rule';
import type { Slot } from './slot';

const COUNT_KEY = 'parameter_count';
const STEP_NAME = 'step';
const OTHER_PARAMETERS = 'Build the optimizer on the same parameters, in the same order.';

const settingKey = (name: string) => `settings.${name}`;
const stateKey = (slot: Slot, name: string) => `state.${slot.index}.${name}`;

export function writeState(
  rule: Rule,
  settings: Settings,
  slots: readonly Slot[],
): Map<string, Tensor> {
  for (const { parameter } of slots) parameter.checkAlive();

  const entries = new Map([[COUNT_KEY, tensor(slots.length, { dtype: 'int64' })]]);
  for (const [name, value] of Object.entries(settings)) {
    entries.set(settingKey(name), tensor(value, { dtype: 'float64' }));
  }
  for (const slot of slots.filter(({ steps }) => steps > 0)) {
    entries.set(stateKey(slot, STEP_NAME), slot.shareSteps());
    rule.stateNames(settings).forEach((name, position) => {
      entries.set(stateKey(slot, name), slot.state[position].detach());
    });
  }
  return entries;
}

/** Hands out the entries of a state dict, and remembers which nobody has asked for. */
class Reader {
  private readonly unread: Set<string>;
  private readonly otherKind: string;

  constructor(
    private readonly entries: ReadonlyMap<string, Tensor>,
    rule: Rule,
  ) {
    this.unread = new Set(entries.keys());
    this.otherKind = `Pass the whole stateDict() of an optimizer of the class ${rule.name}.`;
  }

  has(key: string): boolean {
    return this.entries.has(key);
  }

  tensor(key: string): Tensor {
    const value = this.entries.get(key);
    if (!value) {
      throw new CheckpointError({ key, reason: `${key} is missing`, remedy: this.otherKind });
    }
    if (value.view.storage.lacksData) {
      const remedy = 'Take it from an optimizer whose model has weights.';
      throw new CheckpointError({ key, reason: `${key} is on meta and has no data`, remedy });
    }
    this.unread.delete(key);
    return value;
  }

  number(key: string): number {
    const value = this.tensor(key);
    if (value.numel === 1) return value.item();
    const reason = `${key} has the shape ${showShape(value.shape)}, but must be one number`;
    throw new CheckpointError({ key, reason, remedy: this.otherKind });
  }

  count(key: string): number {
    const value = this.number(key);
    if (Number.isSafeInteger(value) && value >= 1) return value;
    const reason = `${key} is ${value}, but must be a whole number of at least 1`;
    throw new CheckpointError({ key, reason, remedy: this.otherKind });
  }

  checkAllRead(): void {
    if (this.unread.size === 0) return;
    const keys = [...this.unread];
    const reason = `it does not match the optimizer; unexpected keys: ${showList(keys)}`;
    throw new CheckpointError({ key: keys[0], reason, remedy: this.otherKind });
  }
}

function readSettings(reader: Reader, rule: Rule, present: Settings): Settings {
  const entries = Object.keys(present).map((name) => [name, reader.number(settingKey(name))]);
  const settings = Object.fromEntries(entries) as Settings;
  try {
    rule.check(settings);
  } catch (cause) {
    const reason = `a setting is out of range (${(cause as Error).message})`;
    throw new CheckpointError({ reason, remedy: 'Correct it, or use another checkpoint.', cause });
  }
  return settings;
}

function readStateTensor(reader: Reader, slot: Slot, key: string): View {
  const { view } = reader.tensor(key);
  const { shape, storage } = slot.parameter.view;
  if (!isFloat(view.dtype) || !sameShape(view.shape, shape)) {
    const reason =
      `${key} is ${view.dtype}${showShape(view.shape)}, but ${slot.name} needs floats of the ` +
      `shape ${showShape(shape)}`;
    throw new CheckpointError({ key, reason, remedy: OTHER_PARAMETERS });
  }
  if (storage.lacksData) {
    const reason = `${slot.name} is on meta, where ${key} would be lost`;
    throw new CheckpointError({ key, reason, remedy: 'Fill the model with loadModel() first.' });
  }
  return view;
}

interface SavedSlot {
  readonly steps: number;
  readonly state: readonly View[];
}

function readSlot(reader: Reader, slot: Slot, names: readonly string[]): SavedSlot {
  slot.parameter.checkAlive();
  const stepKey = stateKey(slot, STEP_NAME);
  const keys = names.map((name) => stateKey(slot, name));
  if (![stepKey, ...keys].some((key) => reader.has(key))) return { steps: 0, state: [] };
  const state = keys.map((key) => readStateTensor(reader, slot, key));
  return { steps: reader.count(stepKey), state };
}

/** As a move would place it: the state of a weight that rests in a file waits on the CPU. */
function copyBeside(parameter: Tensor, source: View): View {
  const { storage, backend, shape } = parameter.view;
  const copy = View.allocate(storage.file ? hostBackend : backend, 'float32', shape);
  writeInto(copy, source, 'loadStateDict');
  return copy;
}

/** Checks everything and makes every copy before it changes a slot. Returns the saved settings. */
export function readState(
  rule: Rule,
  present: Settings,
  slots: readonly Slot[],
  stateDict: ReadonlyMap<string, Tensor>,
): Settings {
  checkTensorMap('loadStateDict', stateDict);
  const reader = new Reader(stateDict, rule);
  const settings = readSettings(reader, rule, present);
  const count = reader.count(COUNT_KEY);
  if (count !== slots.length) {
    const reason = `it is for ${count} parameters, but the optimizer has ${slots.length}`;
    throw new CheckpointError({ key: COUNT_KEY, reason, remedy: OTHER_PARAMETERS });
  }
  const saved = slots.map((slot) => readSlot(reader, slot, rule.stateNames(settings)));
  reader.checkAllRead();

  withTemporaries(() => {
    const copies = slots.map(({ parameter, index }) =>
      saved[index].state.map((source) => copyBeside(parameter, source)),
    );
    for (const slot of slots) slot.replaceState(copies[slot.index], saved[slot.index].steps);
  });
  return settings;
}
