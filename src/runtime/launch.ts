/** Starts kernels. What each takes is set out in addon/kernels/table.h. */
import { dtypeCode, type DType } from '../core/dtype';
import type { KernelName, KernelOperands, KernelScalars } from '../core/kernel-table';
import { addon, command, native, nativeFailure } from '../native/addon';
import { metaBackend, type Backend } from './backend';
import { retryAfterFreeing } from './out-of-memory';
import { View } from './view';

/** A number that stands for a tensor full of it. */
export interface Constant {
  readonly dtype: DType;
  readonly value: number;
}

/** The first is the result, which decides the device. `undefined` is an absent operand. */
export type Operands<Name extends KernelName = KernelName> = KernelOperands<View, Constant>[Name];

export type Scalars<Name extends KernelName> = Name extends keyof KernelScalars
  ? KernelScalars[Name]
  : readonly [];

const CONSTANT = -1;
const ABSENT = -2;
const NO_SCALARS: readonly number[] = [];

let kernelNumbers: Map<string, number> | undefined;

function kernelNumber(name: KernelName): number {
  kernelNumbers ??= new Map(addon().kernelNames.map((known, number) => [known, number]));
  const number = kernelNumbers.get(name);
  if (number === undefined) throw new Error(`The addon has no kernel '${name}'. Rebuild it.`);
  return number;
}

/** It counts through its arrays: they are of many kinds, over which V8 iterates slowly. */
function encode(operands: Operands, scalars: readonly number[]): void {
  const numbers = command;
  let at = 0;
  numbers[at++] = operands.length;
  numbers[at++] = scalars.length;
  for (let position = 0; position < operands.length; position++) {
    const operand = operands[position];
    if (operand instanceof View) {
      const { storage, shape, strides } = operand;
      const rank = shape.length;
      storage.beginRead('an operation');
      numbers[at++] = storage.buffer;
      numbers[at++] = dtypeCode(operand.dtype);
      numbers[at++] = operand.offset;
      numbers[at++] = rank;
      for (let dim = 0; dim < rank; dim++) {
        numbers[at + dim] = shape[dim];
        numbers[at + rank + dim] = strides[dim];
      }
      at += 2 * rank;
    } else if (operand) {
      numbers[at++] = CONSTANT;
      numbers[at++] = dtypeCode(operand.dtype);
      numbers[at++] = operand.value;
    } else {
      numbers[at++] = ABSENT;
    }
  }
  for (let position = 0; position < scalars.length; position++) numbers[at++] = scalars[position];
}

/** Runs a kernel on the CPU, queues it on a GPU, and does nothing on `meta`. */
export function launch<Name extends KernelName>(
  kernel: Name,
  operands: Operands<Name>,
  scalars?: Scalars<Name>,
): void {
  const backend = operands[0].backend;
  if (backend === metaBackend) return;

  // A kernel may need scratch memory.
  let shortage = tryLaunch(backend, kernel, operands, scalars);
  if (shortage === undefined) return;
  const attempt = () => (shortage = tryLaunch(backend, kernel, operands, scalars)) === undefined;
  if (!retryAfterFreeing(backend, attempt)) throw backend.translate(shortage);
}

/** Returns the addon's error if it ran out of memory, and throws any other. */
function tryLaunch(
  backend: Backend,
  kernel: KernelName,
  operands: Operands,
  scalars = NO_SCALARS,
): unknown {
  encode(operands, scalars);
  try {
    native().launch(backend.id, kernelNumber(kernel));
    backend.dispatch?.(kernel, operands, scalars);
    return undefined;
  } catch (error) {
    if (nativeFailure(error)?.kind === 'memory') return error;
    throw backend.translate(error);
  }
}

/** A dense copy on the same device, cast if asked. Call it inside `withTemporaries`. */
export function denseCopy(view: View, dtype: DType = view.dtype): View {
  const copy = View.allocate(view.backend, dtype, view.shape);
  launch('copy', [copy, view]);
  return copy;
}

/** The view itself if it is dense and of that dtype, and otherwise such a copy. */
export function asDense(view: View, dtype: DType = view.dtype): View {
  return view.isDense && view.dtype === dtype ? view : denseCopy(view, dtype);
}

export function fill(view: View, value: number): void {
  launch('copy', [view, { dtype: view.dtype, value }]);
}
