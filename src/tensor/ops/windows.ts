/** The windows that convolution and pooling slide over images, as strided views of those images. */
import { showShape, type Shape } from '../../core/shape';
import { launch } from '../../runtime/launch';
import type { View } from '../../runtime/view';
import { filled } from './kernels';
import { narrow } from './shapes';

/** A size for the height, and one for the width. */
export type Pair = readonly [number, number];

/** How a window moves. One that moves along a line has a height of 1. */
export interface Sliding {
  readonly kernel: Pair;
  readonly stride: Pair;
  readonly padding: Pair;
  readonly dilation: Pair;
}

const eachAxis = (size: (axis: number) => number): Pair => [size(0), size(1)];

function paddedSize(shape: Shape, { padding }: Sliding): Pair {
  return eachAxis((axis) => shape[shape.length - 2 + axis] + 2 * padding[axis]);
}

/** How far a window reaches, gaps included. */
function extentOf({ kernel, dilation }: Sliding): Pair {
  return eachAxis((axis) => (kernel[axis] - 1) * dilation[axis] + 1);
}

/** The rows and columns of windows that fit in images whose shape ends in height and width. */
export function outputSize(shape: Shape, sliding: Sliding): Pair {
  const [padded, extent] = [paddedSize(shape, sliding), extentOf(sliding)];
  return eachAxis((axis) => Math.floor((padded[axis] - extent[axis]) / sliding.stride[axis]) + 1);
}

/**
 * Checks a layer's input, which has `rank` dimensions after its channels and perhaps a batch before
 * them, and gives its shape as `[batch, channels, height, width]`.
 */
export function imagesShape(layer: string, shape: Shape, rank: 1 | 2): Shape {
  if (shape.length !== rank + 1 && shape.length !== rank + 2) {
    const sizes = rank === 1 ? 'channels, length' : 'channels, height, width';
    throw new RangeError(
      `${layer}: the input has the shape ${showShape(shape)}. ` +
        `Give it the shape [batch, ${sizes}] or [${sizes}].`,
    );
  }
  const batched = shape.length === rank + 1 ? [1, ...shape] : shape;
  const images = rank === 1 ? batched.toSpliced(2, 0, 1) : batched;
  if (images.includes(0, 2)) {
    throw new RangeError(
      `${layer}: an input of shape ${showShape(shape)} is empty. Only its batch may have size 0.`,
    );
  }
  return images;
}

/** Takes the input's shape as it was given, which the message shows. */
export function checkWindowFits(layer: string, shape: Shape, rank: 1 | 2, sliding: Sliding): void {
  const images = imagesShape(layer, shape, rank);
  if (outputSize(images, sliding).every((count) => count > 0)) return;
  const show = (sizes: Pair) => sizes.slice(-rank).join('×');
  throw new RangeError(
    `${layer}: the kernel spans ${show(extentOf(sliding))}, but an input of shape ` +
      `${showShape(shape)} is ${show(paddedSize(images, sliding))} with its padding. ` +
      'Use a larger input, or more padding.',
  );
}

/** The reverse of `imagesShape`: a result's shape, without the dimensions that the input lacked. */
export function resultShape(images: Shape, input: Shape, rank: 1 | 2): Shape {
  return (rank === 1 ? images.toSpliced(2, 1) : images).slice(-input.length);
}

/** The part of padded images that is not padding. */
export function interior(padded: View, { padding }: Sliding): View {
  const trim = (view: View, axis: number) =>
    narrow(view, 2 + axis, padding[axis], view.shape[2 + axis] - 2 * padding[axis]);
  return trim(trim(padded, 0), 1);
}

/** The images with `value` around them. Without padding, nothing is copied. */
export function pad(images: View, sliding: Sliding, value: number): View {
  if (sliding.padding.every((amount) => amount === 0)) return images;
  const shape = [...images.shape.slice(0, 2), ...paddedSize(images.shape, sliding)];
  const padded = filled(images, shape, value);
  launch('copy', [interior(padded, sliding), images]);
  return padded;
}

/** Padded images as `[batch, channels, kernel height, kernel width, rows, columns]`, with no copy. */
export function windowsOf(padded: View, sliding: Sliding): View {
  const { kernel, stride, dilation } = sliding;
  const counts = outputSize(padded.shape, { ...sliding, padding: [0, 0] });
  // A step that is never taken may be too large to be a stride.
  const steps = (sizes: Pair, step: Pair) =>
    eachAxis((axis) => (sizes[axis] > 1 ? step[axis] : 1) * padded.strides[2 + axis]);
  return padded.with(
    [...padded.shape.slice(0, 2), ...kernel, ...counts],
    [...padded.strides.slice(0, 2), ...steps(kernel, dilation), ...steps(counts, stride)],
  );
}

/** Where `addToWindows` gathers the gradient of images of this shape: padded, and in float32. */
export function paddedZeros(like: View, shape: Shape, sliding: Sliding): View {
  return filled(like, [...shape.slice(0, 2), ...paddedSize(shape, sliding)], 0, 'float32');
}

/**
 * Adds each of `values` to the element that `windowsOf(padded)` has in its place. Windows overlap,
 * and a launch may write an element only once, so each takes a part of the kernel that does not.
 */
export function addToWindows(padded: View, values: View, sliding: Sliding): void {
  const { kernel, stride, dilation } = sliding;
  const [height, width] = eachAxis((axis) => Math.ceil(stride[axis] / dilation[axis]));
  const windows = windowsOf(padded, sliding);
  for (let top = 0; top < kernel[0]; top += height) {
    for (let left = 0; left < kernel[1]; left += width) {
      const part = (whole: View) => {
        const rows = narrow(whole, 2, top, Math.min(height, kernel[0] - top));
        return narrow(rows, 3, left, Math.min(width, kernel[1] - left));
      };
      const target = part(windows);
      launch('add', [target, target, part(values)]);
    }
  }
}
