/** Queues one shader: picks its variant, and writes the words of shaders/common/parameters.wgsl. */
import { dtypeCode, isFloat, sizeOf, type DType } from '../../../core/dtype';
import { numelOf, type Shape } from '../../../core/shape';
import { View } from '../../view';
import type { ComputeQueue } from '../compute';
import type { Bits } from './numbers';
import { sourceOf, type OperandKind } from './source';

/** An absent operand reads as 0, and what is stored to it is dropped. */
export type Operand = View | Bits | undefined;

export interface Pass {
  /** A file in `shaders`, without its extension. */
  readonly file: string;
  /** What stands for each `$name` in it. */
  readonly words?: Readonly<Record<string, string>>;
  /** The shader knows `sourceIndices` as `SOURCE_INDICES`. */
  readonly operands: Readonly<Record<string, Operand>>;
  /** How many operands, from the first, are written. 1 by default. */
  readonly results?: number;
  /** Whether threads update the same element of a result. */
  readonly atomic?: boolean;
  /** The leading sizes that the first four operands share. Up to three more may follow in each. */
  readonly batch?: Shape;
  /** Up to eight words, which the shader finds in `parameters.scalars`. */
  readonly scalars?: Readonly<Record<string, number>>;
  readonly groupSize?: number;
  /** By default there is a thread for each member of the batch. */
  readonly threads?: number;
  /** In multiplications. By default each thread handles an element. */
  readonly work?: number;
}

export const GROUP_SIZE = 64;

/** About how many multiplications a GPU does in the time that it reads and writes an element. */
export const ELEMENT_WORK = 32;

const SCALARS_AT = 4;
const OPERANDS_AT = SCALARS_AT + 8;
const OPERAND_WORDS = 8;
const BATCH_SHAPE_AT = OPERANDS_AT + 6 * OPERAND_WORDS;
const BATCH_STRIDES_AT = BATCH_SHAPE_AT + 8;
const BATCHED_OPERANDS = 4;
const PARAMETER_WORDS = BATCH_STRIDES_AT + 8 * BATCHED_OPERANDS;

/** Shaders count in 32 bits, and an element may take two words. */
const MOST_ELEMENTS = 2 ** 31;

const ABSENT: Bits = { dtype: 'float32', low: 0, high: 0 };

/** The file of shaders/common that computes with a dtype. */
export const valuesOf = (dtype: DType): string => (isFloat(dtype) ? 'float' : 'integer');

/** The dtype in which sums of a dtype are kept. */
export const totalOf = (dtype: DType): DType => (isFloat(dtype) ? 'float32' : 'int64');

function kindOf(pass: Pass, name: string, slot: number): OperandKind {
  const operand = pass.operands[name] ?? ABSENT;
  const isFloat32 = operand.dtype === 'float32';
  if (!(operand instanceof View)) return { name, access: 'number', isFloat32 };
  if (slot >= (pass.results ?? 1)) return { name, access: 'read', isFloat32 };

  // The other elements of a word belong to other threads, or lie outside the view.
  const sharesWords = pass.atomic === true || sizeOf(operand.dtype) < 4;
  return { name, access: sharesWords ? 'atomic' : 'write', isFloat32 };
}

function writeOperand(parameters: number[], at: number, operand: View | Bits, batch: Shape): void {
  const bytes = sizeOf(operand.dtype);
  if (operand instanceof View) {
    const strides = operand.strides.slice(batch.length, batch.length + 3);
    strides.forEach((stride, dim) => (parameters[at + dim] = stride));
    parameters[at + 3] = ((operand.offset * bytes) % 4) / bytes;
  } else {
    parameters[at + 4] = operand.low;
    parameters[at + 5] = operand.high;
  }
  parameters[at + 6] = dtypeCode(operand.dtype);
  parameters[at + 7] = bytes;
}

/** Leaves out sizes of 1, and merges neighbours that are contiguous in every operand. */
function writeBatch(parameters: number[], operands: readonly Operand[], batch: Shape): void {
  const batched = operands.slice(0, BATCHED_OPERANDS);
  let rank = 0;
  let continued: number[] | undefined;
  for (let dim = batch.length - 1; dim >= 0; dim--) {
    if (batch[dim] === 1) continue;
    const strides = batched.map((operand) => (operand instanceof View ? operand.strides[dim] : 0));
    if (continued?.every((stride, slot) => stride === strides[slot])) {
      parameters[BATCH_SHAPE_AT + rank - 1] *= batch[dim];
    } else {
      const at = BATCH_STRIDES_AT + rank * BATCHED_OPERANDS;
      strides.forEach((stride, slot) => (parameters[at + slot] = stride));
      parameters[BATCH_SHAPE_AT + rank++] = batch[dim];
    }
    continued = strides.map((stride) => stride * batch[dim]);
  }
  parameters[0] = numelOf(batch);
  parameters[1] = Math.max(rank, 1);
}

function parametersOf(pass: Pass, operands: readonly Operand[], batch: Shape): number[] {
  const parameters = new Array<number>(PARAMETER_WORDS).fill(0);
  Object.values(pass.scalars ?? {}).forEach((word, at) => (parameters[SCALARS_AT + at] = word));
  operands.forEach((operand = ABSENT, slot) => {
    writeOperand(parameters, OPERANDS_AT + slot * OPERAND_WORDS, operand, batch);
  });
  writeBatch(parameters, operands, batch);
  return parameters;
}

export function checkCount(count: number): void {
  if (count <= MOST_ELEMENTS) return;
  throw new RangeError(
    `An operation on WebGPU takes at most ${MOST_ELEMENTS} elements of a tensor, and this one ` +
      `needs ${count}. Apply it to slices.`,
  );
}

export function queuePass(queue: ComputeQueue, pass: Pass): void {
  const { file, words = {}, batch = [], groupSize = GROUP_SIZE } = pass;
  const groups = Math.ceil((pass.threads ?? numelOf(batch)) / groupSize);
  if (groups === 0) return;

  const operands = Object.values(pass.operands);
  const views = operands.filter((operand) => operand instanceof View);
  for (const view of views) checkCount(view.span);

  const kinds = Object.keys(pass.operands).map((name, slot) => kindOf(pass, name, slot));
  const accesses = kinds.map(({ access, isFloat32 }) => (isFloat32 ? `${access}32` : access));
  const shader = queue.shader([file, ...Object.values(words), ...accesses].join(' '), () => {
    const scalarNames = Object.keys(pass.scalars ?? {});
    return sourceOf({ file, words, operands: kinds, scalarNames, groupSize });
  });

  const rows = Math.ceil(groups / queue.limits.maxComputeWorkgroupsPerDimension);
  const parameters = parametersOf(pass, operands, batch);
  const work = pass.work ?? groups * groupSize * ELEMENT_WORK;
  queue.dispatch(shader, views, parameters, [Math.ceil(groups / rows), rows], work);
}
