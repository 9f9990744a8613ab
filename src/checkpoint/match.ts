/** Pairs the tensors of a checkpoint with those of a model, from the headers alone. */
import { isThenable, show } from '../core/checks';
import { isFloat } from '../core/dtype';
import { CheckpointError } from '../core/errors';
import { unpackedShape, type QuantizationFormat } from '../core/quantization-format';
import { sameShape, showShape } from '../core/shape';
import { showText } from '../core/text';
import type { KeyMatch } from '../module/key-advice';
import type { ModuleState } from '../module/state';
import { checkKeysAgree, checkShapeAgrees, matchKeys } from '../module/state-keys';
import type { TreeTensor } from '../module/tree';
import { formatOf } from '../quantization/layers';
import type { CheckpointSource, SourceTensor } from './source';

export type KeyMapper = (fileKey: string) => string | undefined;

export interface CheckpointMatch extends KeyMatch {
  /** The checkpoint's tensors, by the model's keys. */
  readonly stored: ReadonlyMap<string, SourceTensor>;
  /** The keys of quantised weights for which the checkpoint has floats. */
  readonly toPack: ReadonlyMap<string, QuantizationFormat>;
}

function byModelKey(source: CheckpointSource, mapKey: KeyMapper): Map<string, SourceTensor> {
  const mapped = new Map<string, SourceTensor>();
  for (const [fileKey, stored] of source.tensors) {
    const key: unknown = mapKey(fileKey);
    if (key === undefined) continue;
    if (typeof key !== 'string') {
      throw new TypeError(
        `loadModel: mapKey gave ${isThenable(key) ? 'a promise' : show(key)} for ` +
          `${showText(fileKey)}. Return the model's key, or undefined to skip it.`,
      );
    }
    const other = mapped.get(key);
    if (other) {
      const both = `${showText(other.key)} and ${showText(fileKey)}`;
      const reason = `mapKey gives the duplicate key ${showText(key)} for both ${both}`;
      const remedy = 'Return undefined for one of them.';
      throw new CheckpointError({ file: source.name, key, reason, remedy });
    }
    mapped.set(key, stored);
  }
  return mapped;
}

/** Whether a quantised weight is given as floats to pack. Throws unless it is, or is packed alike. */
function needsPacking(
  entry: TreeTensor,
  format: QuantizationFormat,
  stored: SourceTensor,
): boolean {
  const { shape, origin: file } = stored;
  const dtype = stored.supportedDType();
  const floatShape = unpackedShape(entry.tensor.shape, format);
  if (isFloat(dtype) && sameShape(shape, floatShape)) return true;
  if (dtype === 'uint8') {
    checkShapeAgrees(entry, { shape, dtype }, file);
    return false;
  }
  throw new CheckpointError({
    file,
    key: entry.path,
    reason:
      `${entry.path} is ${dtype}${showShape(shape)}, but the model's is a matrix of ` +
      `${showShape(floatShape)} in ${format}`,
    remedy: 'Load floats of that shape, or what saveModel() wrote of a model quantised alike.',
  });
}

export function matchCheckpoint(
  root: ModuleState,
  source: CheckpointSource,
  { strict, mapKey }: { strict: boolean; mapKey: KeyMapper | undefined },
): CheckpointMatch {
  const stored = mapKey ? byModelKey(source, mapKey) : source.tensors;
  const match = matchKeys(root, new Set(stored.keys()));

  if (strict) {
    // A quantised checkpoint has other keys too, but its dtype is the cause worth naming.
    for (const tensor of stored.values()) tensor.supportedDType();
    checkKeysAgree(root, match, {
      file: source.name,
      mapping: mapKey ? 'given' : 'possible',
      remedyIfMissing: source.remedyIfMissing,
    });
  }
  for (const entry of match.entries) {
    const tensor = stored.get(entry.path) as SourceTensor;
    if (formatOf(entry)) continue;
    checkShapeAgrees(entry, { shape: tensor.shape, dtype: tensor.supportedDType() }, tensor.origin);
  }
  const toPack = new Map<string, QuantizationFormat>();
  for (const entry of match.given) {
    const format = formatOf(entry);
    const tensor = stored.get(entry.path) as SourceTensor;
    if (format && needsPacking(entry, format, tensor)) toPack.set(entry.path, format);
  }
  return { ...match, stored, toPack };
}
