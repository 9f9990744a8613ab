/** The fused operations of a transformer. */
import { checkArity } from '../core/arguments';
import { checkBetween, checkBoolean, checkNumber, checkOptions } from '../core/checks';
import { operate } from './operate';
import { attention, ATTENTION } from './ops/attention';
import * as normalization from './ops/rms-norm';
import { rotary, ROTARY } from './ops/rotary';
import * as gating from './ops/swiglu';
import type { Tensor } from './tensor';

/** The options of `scaledDotProductAttention`. */
export interface AttentionOptions {
  /**
   * Expands to `[batch, heads, queries, keys]`. A bool mask is true where a query may look, and a
   * float one is added to the scores.
   */
  mask?: Tensor;
  /** Hides later keys. The last query lines up with the last key, where PyTorch lines up the first. */
  causal?: boolean;
  /** Multiplies the scores. It defaults to `1 / sqrt(size)`. */
  scale?: number;
}

/** The options of `rotaryEmbedding`. */
export interface RotaryOptions {
  /** Pairs each even element with the next, in place of the first half with the second. */
  interleaved?: boolean;
}

const ATTENTION_OPTIONS = ['mask', 'causal', 'scale'];
const ROTARY_OPTIONS = ['interleaved'];

/**
 * `softmax(query · keyᵀ · scale) · value`, on `[batch, heads, length, size]` with any strides. The key
 * and value may have fewer heads, each of which then serves several neighbouring heads of the query.
 * A query that may look at no key gets zeros.
 */
export function scaledDotProductAttention(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  options?: AttentionOptions,
): Tensor {
  checkArity(ATTENTION, arguments, 4);
  checkOptions(ATTENTION, options, ATTENTION_OPTIONS);
  const mask = options?.mask ?? undefined;
  const scale = options?.scale ?? undefined;
  const settings = {
    causal: checkBoolean(ATTENTION, 'causal', options?.causal ?? false),
    scale: scale === undefined ? undefined : checkNumber(ATTENTION, 'scale', scale),
  };
  const operands = mask === undefined ? [query, key, value] : [query, key, value, mask];
  return operate(ATTENTION, operands, (views, tape) => attention(views, settings, tape));
}

/** Divides each vector along the last dimension by its root mean square, and multiplies by `weight`. */
export function rmsNorm(x: Tensor, weight: Tensor, eps = 1e-6): Tensor {
  checkArity('rmsNorm', arguments, 3);
  checkBetween('rmsNorm', 'eps', eps, 0, Infinity);
  return operate('rmsNorm', [x, weight], (views, tape) =>
    normalization.rmsNorm('rmsNorm', views[0], views[1], eps, tape),
  );
}

/**
 * Turns the pairs of elements of `x`, `[..., length, size]`, by the angles whose cosines and sines are
 * given as `[length, size / 2]`. The tables may have another float dtype than `x`.
 */
export function rotaryEmbedding(
  x: Tensor,
  cos: Tensor,
  sin: Tensor,
  options?: RotaryOptions,
): Tensor {
  checkArity(ROTARY, arguments, 4);
  checkOptions(ROTARY, options, ROTARY_OPTIONS);
  const interleaved = checkBoolean(ROTARY, 'interleaved', options?.interleaved ?? false);
  return operate(ROTARY, [x, cos, sin], (views, tape) =>
    rotary(views[0], views[1], views[2], interleaved, tape),
  );
}

/** `gate.silu().mul(up)` in one launch, for two tensors of one shape and dtype. */
export function swiglu(gate: Tensor, up: Tensor): Tensor {
  checkArity('swiglu', arguments, 2);
  return operate('swiglu', [gate, up], (views, tape) => gating.swiglu(views[0], views[1], tape));
}
