/** To and from the blocks of addon/kernels/quantization.h. */
import type { Kernel } from '../compute';
import { queuePass } from './pass';

export const BLOCK_VALUES = 32;

/** A float16 scale, and the codes. */
export const blockBytes = (bits: number): number => 2 + (BLOCK_VALUES * bits) / 8;

export const quantize: Kernel<'quantize'> = (queue, [out, source], [bits]) => {
  queuePass(queue, {
    file: 'packed/quantize',
    words: { bits: `${bits}` },
    operands: { out, source },
    batch: [source.numel / BLOCK_VALUES],
  });
};

export const dequantize: Kernel<'dequantize'> = (queue, [out, packed], [bits]) => {
  queuePass(queue, {
    file: 'packed/dequantize',
    words: { bits: `${bits}` },
    operands: { out, packed },
    batch: [out.numel],
  });
};
