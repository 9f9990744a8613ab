/** Max pooling, from the maximum of strided views. */
import { denseCopy, launch } from '../../runtime/launch';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { cast, combine, compare, LOWEST_FLOAT32, reduce, reshaped, zeroUnless } from './kernels';
import { checkFloats } from './promotion';
import { narrow } from './shapes';
import { addToWindows, imagesShape, interior, pad, paddedZeros } from './windows';
import { checkWindowFits, resultShape, windowsOf, type Sliding } from './windows';

/** The maximum of windows that are one element wide, or one high. */
function maximumOfLines(padded: View, sliding: Sliding): View {
  const windows = windowsOf(padded, sliding);
  const dim = sliding.kernel[0] > 1 ? 2 : 3;
  const count = windows.shape[dim];
  const tap = (index: number) => narrow(windows, dim, index, 1);

  const result = count === 1 ? denseCopy(tap(0)) : combine('maximum', tap(0), tap(1));
  for (let index = 2; index < count; index++) launch('maximum', [result, result, tap(index)]);
  return result.with(result.shape.toSpliced(2, 2));
}

/** Of the equal maxima in a window, the first gets the gradient. */
function maxPoolBackward(g: View, images: View, sliding: Sliding): View {
  // Raised above the padding, even an element of -Infinity wins against that.
  const raised = combine('maximum', cast(images, 'float32'), LOWEST_FLOAT32);
  const windows = windowsOf(pad(raised, sliding, -Infinity), sliding);
  const winners = reduce('argmax', windows, 2, 4);
  const places = View.allocate(g.backend, 'int64', [sliding.kernel[0] * sliding.kernel[1]]);
  launch('arange', [places], [0]);

  const isWinner = compare('eq', winners, places.with([...sliding.kernel, 1, 1]));
  const padded = paddedZeros(g, images.shape, sliding);
  addToWindows(padded, zeroUnless(isWinner, reshaped(cast(g, 'float32'), winners.shape)), sliding);
  return interior(padded, sliding);
}

export function maxPool(x: View, sliding: Sliding, tape?: Tape): View {
  checkFloats('MaxPool2d', x.dtype);
  checkWindowFits('MaxPool2d', x.shape, 2, sliding);
  const inShape = imagesShape('MaxPool2d', x.shape, 2);
  const { kernel, stride } = sliding;

  // Down and then across takes height + width passes, where each window at once takes their product.
  const padded = pad(reshaped(x, inShape), sliding, -Infinity);
  const down = maximumOfLines(padded, {
    ...sliding,
    kernel: [kernel[0], 1],
    stride: [stride[0], 1],
  });
  const result = maximumOfLines(down, {
    ...sliding,
    kernel: [1, kernel[1]],
    stride: [1, stride[1]],
  });

  tape?.define(0, [x], (g) => reshaped(maxPoolBackward(g, reshaped(x, inShape), sliding), x.shape));
  return result.with(resultShape(result.shape, x.shape, 2));
}
