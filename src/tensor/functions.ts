/** The operations that are functions and not methods. */
/* eslint-disable @typescript-eslint/unified-signatures -- Merged, they would not fit `reduce`. */
import { checkArity, isCallbackCall } from '../core/arguments';
import { show } from '../core/checks';
import { operate } from './operate';
import * as indexing from './ops/indexing';
import * as losses from './ops/losses';
import * as masking from './ops/masking';
import type { Tensor } from './tensor';

function checkTensors(operation: string, tensors: unknown): void {
  if (Array.isArray(tensors) && tensors.length > 0) return;
  throw new TypeError(`${operation}: pass an array of one or more tensors, not ${show(tensors)}.`);
}

/** Joins tensors along a dimension. Their other sizes must be equal. */
export function cat(tensors: readonly Tensor[], dim = 0): Tensor {
  checkArity('cat', arguments, 2);
  checkTensors('cat', tensors);
  return operate('cat', tensors, (parts, tape) => indexing.cat(parts, dim, tape));
}

/** Joins tensors of one shape along a new dimension. */
export function stack(tensors: readonly Tensor[], dim = 0): Tensor {
  checkArity('stack', arguments, 2);
  checkTensors('stack', tensors);
  return operate('stack', tensors, (parts, tape) => indexing.stack(parts, dim, tape));
}

/** The elements of `a` where the bool `condition` holds, and those of `b` elsewhere. */
export function where(condition: Tensor, a: Tensor | number, b: Tensor | number): Tensor {
  checkArity('where', arguments, 3);
  return operate(
    'where',
    [condition, a, b],
    ([mask, x, y], tape) => masking.where(mask, x, y, tape),
    1,
  );
}

function reductionOf(loss: string, args: IArguments): losses.LossReduction {
  checkArity(loss, args, 3);
  return isCallbackCall(args) ? 'mean' : losses.parseReduction(loss, args[2]);
}

/**
 * The cross-entropy of unnormalised `logits`, `[batch, classes]`, against int32 or int64 labels,
 * `[batch]`. As in PyTorch, further dimensions may follow, and a label of -100 is left out.
 */
export function crossEntropy(logits: Tensor, targets: Tensor, options?: losses.LossOptions): Tensor;
/** The mean. This form can be handed to `reduce`, whose third argument is no option. */
export function crossEntropy(logits: Tensor, targets: Tensor): Tensor;
export function crossEntropy(logits: Tensor, targets: Tensor): Tensor {
  const reduction = reductionOf('crossEntropy', arguments);
  return operate('crossEntropy', [logits, targets], ([scores, labels], tape) =>
    losses.crossEntropy(scores, labels, reduction, tape),
  );
}

/** The squared differences: their mean, unless told. */
export function mseLoss(a: Tensor, b: Tensor, options?: losses.LossOptions): Tensor;
/** The mean. This form can be handed to `reduce`, whose third argument is no option. */
export function mseLoss(a: Tensor, b: Tensor): Tensor;
export function mseLoss(a: Tensor, b: Tensor): Tensor {
  const reduction = reductionOf('mseLoss', arguments);
  return operate('mseLoss', [a, b], ([x, y], tape) => losses.mseLoss(x, y, reduction, tape));
}
