/** Matches the keys of a checkpoint, in memory or on disk, with the tensors of a model. */
import { showList } from '../core/checks';
import { CheckpointError } from '../core/errors';
import { sameShape, showShape, type Shape } from '../core/shape';
import { DUMMY_NAME, type ModuleState } from './state';
import { checkedModulesOf, distinct, tensorsOf, type TreeTensor } from './tree';

/** The keys on which a model and what was loaded into it disagree. */
export interface LoadResult {
  /** In the model, and not in what was loaded. */
  missingKeys: string[];
  /** In what was loaded, and not in the model. */
  unexpectedKeys: string[];
}

export interface KeyMatch extends LoadResult {
  /** One entry for each tensor to load. For a tie, as in PyTorch, the last name given wins. */
  entries: TreeTensor[];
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
  const given = distinct(expected.filter(({ path }) => keys.has(path)).reverse()).reverse();
  const covered = new Set(given.map(({ tensor }) => tensor));
  const paths = new Set(expected.map(({ path }) => path));
  return {
    entries: given,
    missingKeys: expected.filter(({ tensor }) => !covered.has(tensor)).map(({ path }) => path),
    unexpectedKeys: [...keys].filter((key) => !paths.has(key) && !isDummyKey(key)),
  };
}

/** The prefix that most of `long` carry before a key of `short`, if there is one. */
function extraPrefix(long: readonly string[], short: readonly string[]): string | undefined {
  const shortKeys = new Set(short);
  const counts = new Map<string, number>();
  for (const key of long) {
    for (let dot = key.indexOf('.'); dot >= 0; dot = key.indexOf('.', dot + 1)) {
      const prefix = key.slice(0, dot + 1);
      if (shortKeys.has(key.slice(dot + 1))) counts.set(prefix, (counts.get(prefix) ?? 0) + 1);
    }
  }
  const [prefix, count] = [...counts].sort((a, b) => b[1] - a[1]).at(0) ?? ['', 0];
  return count * 2 > Math.min(long.length, short.length) ? prefix : undefined;
}

function remedyFor({ missingKeys, unexpectedKeys }: LoadResult, canMapKeys: boolean): string {
  const toStrip = extraPrefix(unexpectedKeys, missingKeys);
  const toAdd = extraPrefix(missingKeys, unexpectedKeys);
  const how = (body: string) => (canMapKeys ? ` with mapKey: (key) => ${body}` : '');
  if (toStrip) {
    return `The keys have an extra prefix '${toStrip}'. Strip it${how(`key.replace('${toStrip}', '')`)}.`;
  }
  if (toAdd) return `The keys lack the prefix '${toAdd}'. Add it${how(`'${toAdd}' + key`)}.`;
  return `Rename the keys${canMapKeys ? ' with mapKey' : ''}, or pass strict: false to load the rest.`;
}

/** The check of a strict load. `file` is left out for a state dict in memory. */
export function checkKeysAgree(match: LoadResult, file?: string): void {
  const { missingKeys, unexpectedKeys } = match;
  const faults = [
    missingKeys.length > 0 && `missing keys: ${showList(missingKeys)}`,
    unexpectedKeys.length > 0 && `unexpected keys: ${showList(unexpectedKeys)}`,
  ].filter(Boolean);
  if (faults.length === 0) return;

  throw new CheckpointError({
    file,
    key: missingKeys.at(0) ?? unexpectedKeys[0],
    reason: `it does not match the model; ${faults.join('; ')}`,
    remedy: remedyFor(match, file !== undefined),
  });
}

export function checkShapeAgrees({ tensor, path }: TreeTensor, shape: Shape, file?: string): void {
  if (sameShape(shape, tensor.view.shape)) return;
  throw new CheckpointError({
    file,
    key: path,
    reason: `${path} has the shape ${showShape(shape)}, but the model's has ${showShape(tensor.shape)}`,
    remedy: 'Build the model with the sizes that it was saved with.',
  });
}
