/** The tensors that a collective reads and writes. */
import { isFloat, type DType } from '../core/dtype';
import { showShape } from '../core/shape';
import { metaBackend } from '../runtime/backend';
import type { View } from '../runtime/view';
import { markOverwritten } from '../tensor/autograd/overwrite';
import { readOperand } from '../tensor/operands';
import { checkWritable, writeInto } from '../tensor/ops/write';
import type { Tensor } from '../tensor/tensor';

export function describeView({ dtype, shape }: View): string {
  return `${dtype}${showShape(shape)}`;
}

/** The dtype in which values are combined. Halves are summed in float32, and rounded once. */
export function reducedAs(dtype: DType): DType {
  if (dtype === 'float64' || dtype === 'int64') return dtype;
  return isFloat(dtype) ? 'float32' : 'int32';
}

export function readSource(operation: string, tensor: Tensor): View {
  const view = readOperand(operation, tensor);
  if (view.backend !== metaBackend) return view;
  const problem = view.storage.file
    ? "is offloaded to disk. Pass only the modules that train, or gather its model with to('cpu')"
    : 'is on meta and has no values. Load them, or give its model memory with toEmpty()';
  throw new TypeError(`${operation}: ${tensor.path() ?? 'this tensor'} ${problem}.`);
}

/** It refuses now what a write would refuse later, while the other ranks can still be told. */
export function readTarget(operation: string, tensor: Tensor): View {
  const view = readSource(operation, tensor);
  checkWritable(operation, view, view);
  view.storage.checkWrite();
  return view;
}

/** Call it once `written` has its result. A tensor that moved meanwhile gets that too. */
export function finishWrite(operation: string, tensor: Tensor, written: View): void {
  if (tensor.isDisposed) return;
  if (tensor.view.storage !== written.storage) writeInto(tensor.view, written, operation);
  markOverwritten(tensor, operation);
}
