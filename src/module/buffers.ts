/** Registering buffers, the decorator's `_dummy` among them. */
import { checkBoolean, checkOptions, show } from '../core/checks';
import { zeros } from '../tensor/create';
import { Tensor } from '../tensor/tensor';
import { Parameter } from './parameter';
import type { BufferOptions } from './settings';
import { DUMMY_NAME, type ModuleState } from './state';

export function parseBufferOptions(
  caller: string,
  options: BufferOptions | undefined,
): Required<BufferOptions> {
  checkOptions(caller, options, ['persistent', 'keepDtype']);
  return {
    persistent: checkBoolean(caller, 'persistent', options?.persistent ?? true),
    keepDtype: checkBoolean(caller, 'keepDtype', options?.keepDtype ?? false),
  };
}

/** Refuses a name for a new field that would break paths, or that the module already uses. */
export function checkFieldName(
  caller: string,
  name: unknown,
  isTaken: (name: string) => boolean,
): void {
  if (typeof name !== 'string' || name === '' || name.includes('.')) {
    throw new TypeError(
      `${caller}: ${show(name)} cannot name a field. Use a string that is not empty and has no dot.`,
    );
  }
  if (isTaken(name)) {
    throw new TypeError(
      `${caller}: '${name}' would hide a member of the module. Use another name.`,
    );
  }
}

export function registerBuffer(
  state: ModuleState,
  name: string,
  tensor: Tensor,
  options: BufferOptions | undefined,
): void {
  const { module } = state;
  checkFieldName('registerBuffer', name, () => {
    if (!Object.hasOwn(module, name)) return name in module;
    const held: unknown = Reflect.get(module, name);
    const isReplaceable = held instanceof Tensor && !(held instanceof Parameter);
    return !isReplaceable && held !== undefined && held !== null;
  });
  if (!(tensor instanceof Tensor)) {
    throw new TypeError(
      `registerBuffer: '${name}' must be a Tensor, not ${show(tensor)}. Wrap it in tensor().`,
    );
  }
  if (tensor instanceof Parameter) {
    throw new TypeError(
      `registerBuffer: '${name}' is a Parameter, which no field holds as a buffer. Pass its detach().`,
    );
  }
  state.markAsBuffer(name, parseBufferOptions('registerBuffer', options));
  Object.assign(module, { [name]: tensor });
}

export function addDummy(state: ModuleState): void {
  const persistent = state.settings.persistentDummy;
  registerBuffer(state, DUMMY_NAME, zeros([0]), { persistent, keepDtype: true });
}
