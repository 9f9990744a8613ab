// Generated from addon/kernels/table.h and elementwise.h by `npm run generate:kernels`. Do not edit.

export type UnaryKernel =
  | 'neg'
  | 'abs'
  | 'sign'
  | 'floor'
  | 'round'
  | 'sqrt'
  | 'rsqrt'
  | 'exp'
  | 'log'
  | 'sin'
  | 'cos'
  | 'tanh'
  | 'sigmoid'
  | 'relu'
  | 'gelu'
  | 'geluTanh'
  | 'silu';

export type BinaryKernel =
  | 'add'
  | 'sub'
  | 'mul'
  | 'div'
  | 'pow'
  | 'maximum'
  | 'minimum'
  | 'swiglu'
  | 'eq'
  | 'ne'
  | 'lt'
  | 'le'
  | 'gt'
  | 'ge'
  | 'reluBackward'
  | 'geluBackward'
  | 'geluTanhBackward'
  | 'siluBackward'
  | 'tanhBackward'
  | 'sigmoidBackward';

type ElementwiseOperands<View, Input> = Record<UnaryKernel, readonly [out: View, a: Input]> &
  Record<BinaryKernel, readonly [out: View, a: Input, b: Input]>;

export interface KernelOperands<View, Constant> extends ElementwiseOperands<View, View | Constant> {
  copy: readonly [out: View, input: View | Constant];
  where: readonly [out: View, condition: View, a: View | Constant, b: View | Constant];
  arange: readonly [out: View];
  sum: readonly [out: View, input: View];
  mean: readonly [out: View, input: View];
  max: readonly [out: View, input: View];
  argmax: readonly [out: View, input: View];
  cumsum: readonly [out: View, input: View];
  argsort: readonly [out: View, input: View];
  softmax: readonly [out: View, input: View];
  logSoftmax: readonly [out: View, input: View];
  quantize: readonly [out: View, input: View];
  dequantize: readonly [out: View, input: View];
  quantizedMatmul: readonly [out: View, a: View, weight: View, bias: View | undefined];
  layerNorm: readonly [out: View, input: View, weight: View, bias: View];
  rmsNorm: readonly [out: View, input: View, weight: View];
  rotary: readonly [out: View, input: View, cos: View, sin: View];
  attention: readonly [
    out: View,
    query: View,
    key: View,
    value: View,
    mask: View | undefined,
    bias: View | undefined,
  ];
  matmul: readonly [out: View, a: View, b: View, bias: View | undefined];
  convolve: readonly [out: View, weight: View, windows: View];
  gather: readonly [out: View, source: View, index: View];
  scatterAdd: readonly [out: View, source: View, index: View];
  scatter: readonly [out: View, source: View, index: View];
  checkScores: readonly [scores: View];
  uniform: readonly [out: View];
  normal: readonly [out: View];
  sgd: readonly [parameter: View, gradient: View, velocity: View | undefined];
  adamW: readonly [parameter: View, gradient: View, mean: View, variance: View];
}

/** The kernels that are not listed take none. */
export interface KernelScalars {
  arange: readonly [start: number];
  argsort: readonly [descending: number];
  quantize: readonly [bits: number];
  dequantize: readonly [bits: number];
  quantizedMatmul: readonly [bits: number];
  layerNorm: readonly [epsilon: number];
  rmsNorm: readonly [epsilon: number];
  rotary: readonly [interleaved: number];
  attention: readonly [scale: number, causal: number];
  uniform: readonly [seed: number, draw: number];
  normal: readonly [seed: number, draw: number];
  sgd: readonly [learningRate: number, momentum: number, weightDecay: number];
  adamW: readonly [
    learningRate: number,
    beta1: number,
    beta2: number,
    epsilon: number,
    weightDecay: number,
    step: number,
  ];
}

export type KernelName = keyof KernelOperands<never, never>;
