/** Mixed precision: matrix products in a half type, and what needs range in float32. */
import { checkArity } from '../core/arguments';
import { checkFunction, checkSynchronous, show } from '../core/checks';
import type { DType } from '../core/dtype';
import { denseCopy, launch } from '../runtime/launch';
import type { Storage } from '../runtime/storage';
import type { View } from '../runtime/view';
import { currentMode, withMode } from './autograd/mode';
import { pack, withPackHook, type PackedStorage } from './autograd/saved-storage';
import { writeInto } from './ops/write';

const CASTABLE: readonly DType[] = ['float16', 'bfloat16', 'float32'];

const IN_HALF = new Set([
  'matmul',
  'Linear',
  'QuantizedLinear',
  'Conv1d',
  'Conv2d',
  'scaledDotProductAttention',
]);

/** PyTorch's choice on CUDA, which here holds on every device. */
const IN_FLOAT32 = new Set([
  ...[
    'LayerNorm',
    'BatchNorm1d',
    'BatchNorm2d',
    'softmax',
    'logSoftmax',
    'crossEntropy',
    'mseLoss',
  ],
  ...['exp', 'log', 'pow', 'rsqrt', 'sum', 'cumsum', 'rmsNorm', 'RMSNorm'],
]);

/** The graph keeps a packed operand, such as an offloaded weight, and casts it again when needed. */
class SavedCast implements PackedStorage {
  constructor(
    private readonly original: PackedStorage,
    private readonly from: View,
    private readonly to: View,
  ) {}

  get isStale(): boolean {
    return this.original.isStale;
  }

  retain(): void {
    this.original.retain();
  }

  release(): void {
    this.original.release();
  }

  whileUnpacked(action: () => void): void {
    const { storage } = this.to;
    const isFreed = storage.isFreed;
    if (isFreed) storage.reallocate(false);
    else storage.retain();
    try {
      if (isFreed) this.original.whileUnpacked(() => launch('copy', [this.to, this.from]));
      action();
    } finally {
      storage.release();
    }
  }
}

/**
 * Runs an operation on its operands as `autocast` wants them. The graph knows the operands by their
 * own dtypes, so their gradients come back in those. Call it inside `withTemporaries`.
 */
export function withCasts<T>(
  operation: string,
  half: DType,
  operands: (View | number)[],
  run: (operands: (View | number)[]) => T,
): T {
  const dtype = IN_HALF.has(operation) ? half : IN_FLOAT32.has(operation) && 'float32';
  if (!dtype) return run(operands);

  const saved = new Map<Storage, SavedCast>();
  const casts = operands.map((from) => {
    if (typeof from === 'number' || from.dtype === dtype) return from;
    if (!CASTABLE.includes(from.dtype)) return from;
    const to = denseCopy(from, dtype);
    const original = pack(from.storage);
    if (original) saved.set(to.storage, new SavedCast(original, from, to));
    return to;
  });
  const result = withPackHook(
    (storage) => saved.get(storage),
    () => run(casts),
  );
  // An operation may update an operand in place, as BatchNorm1d does its running statistics.
  casts.forEach((cast, position) => {
    const isWritten = cast !== operands[position] && (cast as View).storage.version > 0;
    if (isWritten) writeInto(operands[position] as View, cast as View, operation);
  });
  return result;
}

/**
 * Runs `action`, which must be synchronous, with its matrix products in a half type. Weights and
 * their gradients stay float32. With `'float32'` it turns an enclosing `autocast` off.
 */
export function autocast<T>(dtype: 'float16' | 'bfloat16' | 'float32', action: () => T): T {
  if (!CASTABLE.includes(dtype)) {
    throw new TypeError(
      `autocast: cannot compute in ${show(dtype)}. Use 'float16', 'bfloat16', or 'float32' for off.`,
    );
  }
  checkArity('autocast', arguments, 2);
  checkFunction('autocast', 'its second argument', action);
  const half = dtype === 'float32' ? undefined : dtype;
  const result = withMode({ ...currentMode(), autocast: half }, action);
  checkSynchronous('autocast', result, 'Put an autocast around each part between the awaits.');
  return result;
}
