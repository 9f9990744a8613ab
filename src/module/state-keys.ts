/** Matches the keys of a checkpoint, in memory or on disk, with the tensors of a model. */
import { showList } from '../core/checks';
import { CheckpointError } from '../core/errors';
import { formatsOfOneMatrix, type TensorForm } from '../core/quantization-format';
import { sameShape, showShape } from '../core/shape';
import { remedyForKeys, type KeyMapping, type KeyMatch } from './key-advice';
import { DUMMY_NAME, type ModuleState } from './state';
import { checkedModulesOf, distinct, tensorsOf, type TreeTensor } from './tree';

/** The keys on which a model and what was loaded into it disagree. */
export interface LoadResult {
  /** In the model, and not in what was loaded. */
  missingKeys: string[];
  /** In what was loaded, and not in the model. */
  unexpectedKeys: string[];
}

/** What `stateDict()` lists: parameters and persistent buffers, ties under each of their names. */
export function persistentTensorsOf(root: ModuleState): TreeTensor[] {
  return tensorsOf(checkedModulesOf(root, true)).filter(
    ({ role, owner, key }) => role === 'parameter' || owner.bufferOptions(key)?.persistent,
  );
}

function isDummyKey(key: string): boolean {
  return key === DUMMY_NAME || key.endsWith(`.${DUMMY_NAME}`);
}

/** One name of a tied group is enough, and `_dummy` is never missing or unexpected. */
export function matchKeys(root: ModuleState, keys: ReadonlySet<string>): KeyMatch {
  const expected = persistentTensorsOf(root).filter(({ role }) => role !== 'dummy');
  const given = expected.filter(({ path }) => keys.has(path));
  const covered = new Set(given.map(({ tensor }) => tensor));
  const missing = expected.filter(({ tensor }) => !covered.has(tensor));
  const paths = new Set(expected.map(({ path }) => path));
  return {
    entries: distinct(given.toReversed()).reverse(),
    given,
    missing,
    missingKeys: missing.map(({ path }) => path),
    unexpectedKeys: [...keys].filter((key) => !paths.has(key) && !isDummyKey(key)),
  };
}

export function resultOf({ missingKeys, unexpectedKeys }: KeyMatch): LoadResult {
  return { missingKeys, unexpectedKeys };
}

/** What is known of where the keys came from. A state dict in memory has none of it. */
export interface KeyOrigin {
  readonly file?: string;
  readonly mapping?: KeyMapping;
  readonly remedyIfMissing?: string;
}

/** The check of a strict load. */
export function checkKeysAgree(root: ModuleState, match: KeyMatch, origin: KeyOrigin = {}): void {
  const { missingKeys, unexpectedKeys } = match;
  const faults = [
    missingKeys.length > 0 && `missing keys: ${showList(missingKeys)}`,
    unexpectedKeys.length > 0 && `unexpected keys: ${showList(unexpectedKeys)}`,
  ].filter(Boolean);
  if (faults.length === 0) return;

  const { file, mapping = 'none', remedyIfMissing } = origin;
  throw new CheckpointError({
    file,
    key: missingKeys.at(0) ?? unexpectedKeys[0],
    reason: `it does not match the model; ${faults.join('; ')}`,
    remedy:
      (missingKeys.length > 0 ? remedyIfMissing : undefined) ??
      remedyForKeys(match, mapping, (keys) => matchKeys(root, keys)),
  });
}

/** If two shapes differ only because one is packed, or each in its own format: why, and the way out. */
function formatMismatch(path: string, own: TensorForm, given: TensorForm) {
  const formats = formatsOfOneMatrix(own, given);
  if (!formats) return undefined;
  const [held, found] = formats.map((format) => (format ? `packed as ${format}` : 'not packed'));
  return {
    reason: `${path} is ${found}, but the model's is ${held}`,
    remedy: formats[1]
      ? `Build the model, and call quantizeModel(model, { format: '${formats[1]}' }) before the ` +
        'load, with the filter that it was saved with.'
      : 'Use loadModel(), which packs floats as it reads them, or load before quantizeModel().',
  };
}

export function checkShapeAgrees({ tensor, path }: TreeTensor, given: TensorForm, file?: string) {
  const { shape } = given;
  if (sameShape(shape, tensor.view.shape)) return;
  const fault = formatMismatch(path, tensor.view, given) ?? {
    reason: `${path} has the shape ${showShape(shape)}, but the model's has ${showShape(tensor.shape)}`,
    remedy: 'Build the model with the sizes that it was saved with.',
  };
  throw new CheckpointError({ file, key: path, ...fault });
}
