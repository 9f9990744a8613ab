/** The loss functions. Both give a mean, and work in float32 whatever their input's precision. */
import { sameShape, showShape } from '../../core/shape';
import type { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import {
  cast,
  compare,
  div,
  gather,
  map,
  mul,
  reduceAll,
  reshaped,
  scatter,
  sub,
  zeroUnless,
} from './kernels';
import { checkFloats, checkIntegers, promote } from './promotion';
import { broadcastShapes, shapeError, splitAround, swapDims } from './shapes';
import { softmax } from './softmax';

/** PyTorch's label for a position that does not count, such as padding. */
const IGNORED_LABEL = -100;

export function crossEntropy(logits: View, targets: View, tape?: Tape): View {
  checkFloats('crossEntropy', logits.dtype);
  checkIntegers('crossEntropy', 'the labels', targets);
  const classDim = logits.shape.length > 1 ? 1 : 0;
  if (logits.shape.length === 0 || !sameShape(logits.shape.toSpliced(classDim, 1), targets.shape)) {
    const advice = 'Pass logits of shape [batch, classes] and labels of shape [batch].';
    throw shapeError('crossEntropy', logits.shape, targets.shape, advice);
  }

  // One row of classes for each label, as [rows, classes, 1], which is how gather sees it.
  const [outer, classes, inner] = splitAround(logits.shape, classDim);
  const rows = outer * inner;
  const scores = swapDims(reshaped(cast(logits, 'float32'), [outer, classes, inner]), 1, 2);
  const logChances = softmax('logSoftmax', scores, 2).with([rows, classes, 1]);

  const given = reshaped(targets, [rows, 1, 1]);
  const counts = compare('ne', given, IGNORED_LABEL);
  const labels = zeroUnless(counts, given).with([rows, 1]);
  const count = cast(reduceAll('sum', counts), 'float32');
  const total = reduceAll('sum', zeroUnless(counts, map('neg', gather(logChances, labels))));

  tape?.define(0, [logChances, counts, labels, count], (g) => {
    const weights = zeroUnless(counts, div(cast(g, 'float32'), count));
    const slopes = sub(mul(map('exp', logChances), weights), scatter(weights, labels, classes));
    return reshaped(swapDims(slopes.with(scores.shape), 1, 2), logits.shape);
  });
  return cast(div(total, count), logits.dtype);
}

let hasWarnedOfBroadcast = false;

/** Predictions of [n, 1] against targets of [n] give a wrong loss that still falls. */
function warnOfBroadcast(a: View, b: View): void {
  if (hasWarnedOfBroadcast) return;
  hasWarnedOfBroadcast = true;
  process.emitWarning(
    `mseLoss: the shapes ${showShape(a.shape)} and ${showShape(b.shape)} differ, so they are ` +
      'broadcast, which is seldom what is meant. Give them one shape with reshape() or expand().',
    { code: 'MODULE_DEVICE_LOSS_BROADCAST' },
  );
}

export function mseLoss(a: View, b: View, tape?: Tape): View {
  const dtype = checkFloats('mseLoss', promote('mseLoss', a, b));
  broadcastShapes('mseLoss', a.shape, b.shape);
  if (!sameShape(a.shape, b.shape)) warnOfBroadcast(a, b);

  const errors = sub(cast(a, 'float32'), cast(b, 'float32'));
  const slope = (sign: number) => (g: View) =>
    mul(errors, mul(cast(g, 'float32'), (sign * 2) / errors.numel));
  tape?.define(0, [errors], slope(1));
  tape?.define(1, [errors], slope(-1));
  return cast(reduceAll('mean', mul(errors, errors)), dtype);
}
