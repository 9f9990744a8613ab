/** The kernels that have a thread for each element of their result. */
import type { BinaryKernel, UnaryKernel } from '../../../core/kernel-table';
import type { Constant } from '../../launch';
import { View } from '../../view';
import type { ComputeQueue, Kernel } from '../compute';
import { constantBits, float64Bits } from './numbers';
import { queuePass, valuesOf, type Operand } from './pass';
import { snakeCase } from './source';

type Input = View | Constant;

function operandOf(input: Input | undefined): Operand {
  return input === undefined || input instanceof View ? input : constantBits(input);
}

export function copy(queue: ComputeQueue, [out, input]: readonly [View, Input]): void {
  // A constant is cast from a double straight to the result's dtype, whatever its own.
  const source = input instanceof View ? input : constantBits({ ...input, dtype: out.dtype });
  queuePass(queue, { file: 'copy', operands: { out, source }, batch: out.shape });
}

export const where: Kernel<'where'> = (queue, [out, condition, a, b]) => {
  const operands = { out, condition, a: operandOf(a), b: operandOf(b) };
  queuePass(queue, { file: 'where', operands, batch: out.shape });
};

export const arange: Kernel<'arange'> = (queue, [out], [start]) => {
  const operands = { out, start: float64Bits(start) };
  queuePass(queue, { file: 'arange', operands, batch: out.shape });
};

export function elementwise(name: UnaryKernel | BinaryKernel) {
  const row = snakeCase(name);
  return (queue: ComputeQueue, [out, a, b]: readonly [View, Input, Input?]): void => {
    queuePass(queue, {
      file: 'elementwise/main',
      words: { row, values: valuesOf(a.dtype) },
      operands: { out, a: operandOf(a), b: operandOf(b) },
      batch: out.shape,
    });
  };
}

export function random(distribution: 'uniform' | 'normal'): Kernel<'uniform' | 'normal'> {
  const highWord = (whole: number) => Math.floor(whole / 2 ** 32);
  return (queue, [out], [seed, draw]) => {
    queuePass(queue, {
      file: 'random',
      words: { distribution },
      operands: { out },
      batch: out.shape,
      scalars: { seedLow: seed, seedHigh: highWord(seed), drawLow: draw, drawHigh: highWord(draw) },
    });
  };
}

export const rotary: Kernel<'rotary'> = (queue, [out, source, cos, sin], [interleaved]) => {
  const batch = out.shape.slice(0, -1);
  const pairs = cos.shape[1];
  const strides = [...batch.map(() => 0).with(-1, pairs), 1];
  const repeated = (table: View) => table.with([...batch, pairs], strides);
  queuePass(queue, {
    file: 'rotary',
    operands: { out, source, cos: repeated(cos), sin: repeated(sin) },
    batch,
    scalars: { size: out.shape[batch.length], interleaved },
    threads: out.numel / 2,
  });
};
