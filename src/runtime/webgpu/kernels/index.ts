/** The kernels of the WebGPU back end. Attention and convolution run as their composites. */
import type { BinaryKernel, UnaryKernel } from '../../../core/kernel-table';
import type { KernelTable } from '../compute';
import { checkScores, gather, scatter, scatterAdd } from './indexing';
import { normalization } from './normalization';
import { adamW, sgd } from './optimizers';
import { dequantize, quantize } from './packed';
import { arange, copy, elementwise, random, rotary, where } from './pointwise';
import { matmul, quantizedMatmul } from './products';
import { argmax, cumsum, max, mean, sum } from './reductions';
import { argsort } from './sort';

/** Each has a function in shaders/elementwise. A row that is missing here does not compile. */
export const ROWS: Required<Pick<KernelTable, UnaryKernel | BinaryKernel>> = {
  neg: elementwise('neg'),
  abs: elementwise('abs'),
  sign: elementwise('sign'),
  floor: elementwise('floor'),
  round: elementwise('round'),
  sqrt: elementwise('sqrt'),
  rsqrt: elementwise('rsqrt'),
  exp: elementwise('exp'),
  log: elementwise('log'),
  sin: elementwise('sin'),
  cos: elementwise('cos'),
  tanh: elementwise('tanh'),
  sigmoid: elementwise('sigmoid'),
  relu: elementwise('relu'),
  gelu: elementwise('gelu'),
  geluTanh: elementwise('geluTanh'),
  silu: elementwise('silu'),
  add: elementwise('add'),
  sub: elementwise('sub'),
  mul: elementwise('mul'),
  div: elementwise('div'),
  pow: elementwise('pow'),
  maximum: elementwise('maximum'),
  minimum: elementwise('minimum'),
  swiglu: elementwise('swiglu'),
  eq: elementwise('eq'),
  ne: elementwise('ne'),
  lt: elementwise('lt'),
  le: elementwise('le'),
  gt: elementwise('gt'),
  ge: elementwise('ge'),
  reluBackward: elementwise('reluBackward'),
  geluBackward: elementwise('geluBackward'),
  geluTanhBackward: elementwise('geluTanhBackward'),
  siluBackward: elementwise('siluBackward'),
  tanhBackward: elementwise('tanhBackward'),
  sigmoidBackward: elementwise('sigmoidBackward'),
};

export const KERNELS: KernelTable = {
  ...ROWS,
  copy,
  where,
  arange,
  sum,
  mean,
  max,
  argmax,
  cumsum,
  argsort,
  softmax: normalization('softmax'),
  logSoftmax: normalization('logSoftmax'),
  layerNorm: normalization('layerNorm'),
  rmsNorm: normalization('rmsNorm'),
  rotary,
  matmul,
  quantize,
  dequantize,
  quantizedMatmul,
  gather,
  scatter,
  scatterAdd,
  checkScores,
  uniform: random('uniform'),
  normal: random('normal'),
  sgd,
  adamW,
};
