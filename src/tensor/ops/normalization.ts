/** Layer and batch normalisation. Both work in float32, whatever their input's precision. */
import { numelOf, sameShape, showShape } from '../../core/shape';
import { asDense, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { launchFused } from './composites';
import { add, cast, div, map, mul, reduce, reshaped, sub, sumToShape, widen } from './kernels';
import { checkComputes, checkFloats, checkSameDType } from './promotion';
import { broadcastTo, shapeError } from './shapes';
import { checkWritable, writeInto } from './write';

/** Takes the mean of each group of elements that is normalised together, keeping the rank. */
type Average = (x: View) => View;

interface Standardized {
  readonly mean: View;
  readonly variance: View;
  /** One over the standard deviation. */
  readonly scale: View;
  readonly values: View;
}

function standardize(input: View, average: Average, eps: number): Standardized {
  const x = widen(input);
  const mean = average(x);
  const centered = sub(x, mean);
  const variance = average(mul(centered, centered));
  const scale = map('rsqrt', add(variance, eps));
  return { mean, variance, scale, values: mul(centered, scale) };
}

/** From the gradient of the standardised values to that of the input, which set the statistics. */
function standardizeBackward(g: View, { values, scale }: Standardized, average: Average): View {
  return mul(sub(sub(g, average(g)), mul(values, average(mul(g, values)))), scale);
}

export function layerNorm(x: View, weight: View, bias: View, eps: number, tape?: Tape): View {
  checkFloats('LayerNorm', x.dtype);
  const last = x.shape.length - 1;
  const size = x.shape.slice(last);
  for (const parameter of [weight, bias]) {
    checkSameDType('LayerNorm', x, parameter);
    if (last < 0 || !sameShape(size, parameter.shape)) {
      throw shapeError(
        'LayerNorm',
        x.shape,
        parameter.shape,
        "Give the input the layer's size as its last.",
      );
    }
  }

  const result = View.allocate(x.backend, x.dtype, x.shape);
  const rows = [numelOf(x.shape.slice(0, last)), x.shape[last]];
  launchFused(
    'layerNorm',
    [result.with(rows), asDense(x).with(rows), asDense(weight), asDense(bias)],
    [eps],
  );
  if (!tape) return result;

  // The kernel keeps no statistics, so the backward pass works them out again, once for both uses.
  const average: Average = (values) => reduce('mean', values, last);
  let known: Standardized | undefined;
  const standardized = () => (known ??= standardize(x, average, eps));
  tape.define(0, [x, weight], (g) =>
    standardizeBackward(mul(widen(g), widen(weight)), standardized(), average),
  );
  tape.define(1, [x], (g) => mul(widen(g), standardized().values));
  tape.define(2, [], (g) => g);
  return result;
}

/** The input, weight, bias, running mean, running variance and count of batches. */
export type BatchNormOperands = readonly [View, View, View, View, View, View];

export type BatchNormLayer = 'BatchNorm1d' | 'BatchNorm2d';

export interface BatchNormSettings {
  readonly training: boolean;
  readonly eps: number;
  readonly momentum: number;
}

const BATCH_NORM_INPUTS = {
  BatchNorm1d: { ranks: [2, 3], shapes: '[batch, size] or [batch, size, length]' },
  BatchNorm2d: { ranks: [4], shapes: '[batch, size, height, width]' },
};

function checkBatchNorm(
  layer: BatchNormLayer,
  operands: BatchNormOperands,
  training: boolean,
): void {
  const [x] = operands;
  const { ranks, shapes } = BATCH_NORM_INPUTS[layer];
  checkFloats(layer, x.dtype);
  for (const perChannel of operands.slice(1, 5)) {
    checkComputes(layer, perChannel.dtype);
    if (!ranks.includes(x.shape.length) || !sameShape([x.shape[1]], perChannel.shape)) {
      throw shapeError(layer, x.shape, perChannel.shape, `Give the input the shape ${shapes}.`);
    }
  }
  if (training && x.numel === x.shape[1] && x.numel > 0) {
    throw new RangeError(
      `${layer}: an input of shape ${showShape(x.shape)} has one value for each channel, which ` +
        'has no variance. Train on larger batches, or call eval().',
    );
  }
}

/** Computes every new value before it writes one, so that a failure leaves them in step. */
function updateRunning(
  layer: BatchNormLayer,
  operands: BatchNormOperands,
  batch: Standardized,
  momentum: number,
): void {
  const [x, , , runningMean, runningVariance, batchCount] = operands;
  const count = x.numel / x.shape[1];
  const movingAverage = (running: View, value: View, share: number) =>
    add(mul(widen(running), 1 - momentum), mul(reshaped(value, running.shape), share));

  const updates = [
    [runningMean, movingAverage(runningMean, batch.mean, momentum)],
    [
      runningVariance,
      movingAverage(runningVariance, batch.variance, (momentum * count) / (count - 1)),
    ],
    [batchCount, add(batchCount, 1)],
  ];
  for (const [target, value] of updates) checkWritable(layer, target, value);
  for (const [target, value] of updates) writeInto(target, value);
}

export function batchNorm(
  layer: BatchNormLayer,
  operands: BatchNormOperands,
  settings: BatchNormSettings,
  tape?: Tape,
): View {
  const { training, eps, momentum } = settings;
  checkBatchNorm(layer, operands, training);
  const [x, weight, bias, runningMean, runningVariance] = operands;

  const channelShape = x.shape.map((size, dim) => (dim === 1 ? size : 1));
  const perChannelView = (perChannel: View) => reshaped(widen(perChannel), channelShape);
  const total = (values: View) => reshaped(sumToShape(values, channelShape), weight.shape);
  const average: Average = (values) => div(sumToShape(values, channelShape), x.numel / x.shape[1]);

  // An empty batch has no statistics to learn from.
  if (training && x.numel > 0) {
    const batch = standardize(x, average, eps);
    const { values, scale } = batch;
    const result = cast(add(mul(values, perChannelView(weight)), perChannelView(bias)), x.dtype);
    updateRunning(layer, operands, batch, momentum);
    tape?.define(0, [values, scale, weight], (g) =>
      standardizeBackward(mul(widen(g), perChannelView(weight)), batch, average),
    );
    tape?.define(1, [values], (g) => total(mul(widen(g), values)));
    tape?.define(2, [], (g) => total(widen(g)));
    return result;
  }

  const mean = perChannelView(runningMean);
  const scale = map('rsqrt', add(perChannelView(runningVariance), eps));
  const factor = mul(scale, perChannelView(weight));
  // Folding the mean into the bias saves a pass over images, but cancels digits where the mean is far
  // larger than the deviation, as in the raw features that BatchNorm1d may be given.
  const foldsMean = layer === 'BatchNorm2d';
  const shift = foldsMean ? sub(perChannelView(bias), mul(mean, factor)) : perChannelView(bias);
  const result = mul(foldsMean ? widen(x) : sub(widen(x), mean), factor);
  launch('add', [result, result, broadcastTo(shift, x.shape)]);
  if (tape) {
    const values = mul(sub(widen(x), mean), scale);
    tape.define(0, [factor], (g) => mul(widen(g), factor));
    tape.define(1, [values], (g) => total(mul(widen(g), values)));
    tape.define(2, [], (g) => total(widen(g)));
  }
  return cast(result, x.dtype);
}
