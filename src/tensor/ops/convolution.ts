/** Convolution as a product of the filters with a matrix that has a column for each window. */
import { numelOf, sameShape, showShape, type Shape } from '../../core/shape';
import { asDense, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { launchFused } from './composites';
import { inParts } from './convolution-composite';
import { cast, filled, reshaped, sumToShape } from './kernels';
import { matmul } from './matmul';
import { checkFloats, checkSameDType } from './promotion';
import { broadcastTo, shapeError, swapDims } from './shapes';
import { addToWindows, imagesShape, interior, outputSize, pad, paddedZeros } from './windows';
import { checkWindowFits, resultShape, windowsOf, type Sliding } from './windows';

export interface Convolution extends Sliding {
  /** The dimensions that the kernel moves along. */
  readonly rank: 1 | 2;
  readonly groups: number;
}

/** Splits a dimension of channels in two: the groups, and the channels of each. */
function inGroups(x: View, dim: number, groups: number): View {
  const size = x.shape[dim] / groups;
  return x.with(
    x.shape.toSpliced(dim, 1, groups, size),
    x.strides.toSpliced(dim, 0, size * x.strides[dim]),
  );
}

/** The weight as `[groups, filters of a group, elements of a window]`. */
function filtersOf(weight: View, groups: number): View {
  return reshaped(weight, [groups, weight.shape[0] / groups, numelOf(weight.shape.slice(1))]);
}

/** `[batch, channels, height, width]` as `[batch, groups, channels of a group, pixels]`. */
function asMatrices(images: View, groups: number): View {
  const [batch, channels, height, width] = images.shape;
  return reshaped(images, [batch, groups, channels / groups, height * width]);
}

function inputGradient(g: View, weight: View, shape: Shape, settings: Convolution): View {
  const transposed = swapDims(filtersOf(weight, settings.groups), 1, 2);
  const padded = paddedZeros(g, shape, settings);
  const windows = windowsOf(padded, settings);
  inParts(windows.shape, (part) => {
    const columns = matmul(transposed, asMatrices(part(g), settings.groups));
    addToWindows(part(padded), cast(columns, 'float32').with(part(windows).shape), settings);
  });
  return interior(padded, settings);
}

function weightGradient(g: View, images: View, shape: Shape, settings: Convolution): View {
  // With the batch beside the pixels, one product sums over both.
  const batchInColumns = (x: View) => {
    const toPixels = (list: readonly number[]) => list.slice(1).toSpliced(-2, 0, list[0]);
    const moved = x.with(toPixels(x.shape), toPixels(x.strides));
    const columns = numelOf(moved.shape.slice(-3));
    return reshaped(moved, [settings.groups, x.numel / columns / settings.groups, columns]);
  };
  const windows = windowsOf(pad(images, settings, 0), settings);
  const total = filled(g, shape, 0, 'float32');
  inParts(windows.shape, (part) => {
    const share = matmul(batchInColumns(part(g)), swapDims(batchInColumns(part(windows)), 1, 2));
    launch('add', [total, total, cast(share, 'float32').with(shape)]);
  });
  return total;
}

/** A layer's fields can be assigned, so its weights are checked like its input. */
function checkWeights(layer: string, weight: View, bias: View | undefined, settings: Convolution) {
  const kernel = settings.kernel.slice(-settings.rank);
  const isValid =
    sameShape(weight.shape.slice(2), kernel) &&
    weight.numel > 0 &&
    weight.shape[0] % settings.groups === 0;
  if (!isValid) {
    throw new RangeError(
      `${layer}: the weight has the shape ${showShape(weight.shape)}. Give it the shape ` +
        `[out, in / groups, ${kernel.join(', ')}], where groups (${settings.groups}) divides out.`,
    );
  }
  if (!bias) return;
  checkSameDType(layer, weight, bias);
  if (!sameShape(bias.shape, [weight.shape[0]])) {
    const advice = 'Give the bias one entry for each output channel.';
    throw shapeError(layer, weight.shape, bias.shape, advice);
  }
}

export function convolution(
  x: View,
  weight: View,
  bias: View | undefined,
  settings: Convolution,
  tape?: Tape,
): View {
  const { rank, groups } = settings;
  const layer = `Conv${rank}d`;
  checkFloats(layer, x.dtype);
  checkSameDType(layer, x, weight);
  checkWeights(layer, weight, bias, settings);
  const inShape = imagesShape(layer, x.shape, rank);
  const channels = weight.shape[1] * groups;
  if (inShape[1] !== channels) {
    const advice =
      `The layer takes ${channels} channels, but the input has ${inShape[1]}. ` +
      `Channels come before the ${rank === 1 ? 'length' : 'height and width'}.`;
    throw shapeError(layer, x.shape, weight.shape, advice);
  }
  checkWindowFits(layer, x.shape, rank, settings);

  const outShape = [inShape[0], weight.shape[0], ...outputSize(inShape, settings)];
  const images = reshaped(x, inShape);
  const result = View.allocate(x.backend, x.dtype, outShape);
  const windows = windowsOf(pad(images, settings, 0), settings);
  launchFused('convolve', [
    inGroups(result, 1, groups),
    inGroups(asDense(weight).with([...weight.shape.slice(0, 2), ...settings.kernel]), 0, groups),
    inGroups(windows, 1, groups),
  ]);
  if (bias) {
    launch('add', [result, result, broadcastTo(reshaped(bias, [bias.numel, 1, 1]), outShape)]);
  }

  tape?.define(0, [weight], (g) =>
    reshaped(inputGradient(reshaped(g, outShape), weight, inShape, settings), x.shape),
  );
  tape?.define(1, [x], (g) =>
    weightGradient(reshaped(g, outShape), reshaped(x, inShape), weight.shape, settings),
  );
  tape?.define(2, [], (g) => {
    const sums = sumToShape(reshaped(cast(g, 'float32'), outShape), [outShape[1], 1, 1]);
    return reshaped(sums, [outShape[1]]);
  });
  return result.with(resultShape(outShape, x.shape, rank));
}
