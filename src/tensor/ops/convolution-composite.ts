/** Convolution on a back end without the kernel: copies the windows to a matrix, and multiplies. */
import { numelOf, type Shape } from '../../core/shape';
import { launch, type Operands } from '../../runtime/launch';
import { withTemporaries } from '../../runtime/scope';
import type { View } from '../../runtime/view';
import { reshaped } from './kernels';
import { broadcastTo, narrow } from './shapes';

/** The most elements of windows that are copied out at once, unless one image has more. */
const MOST_UNFOLDED = 2 ** 24;

/** Takes a batch a few images at a time. `part` narrows any view with that batch to those. */
export function inParts(windowsShape: Shape, action: (part: (whole: View) => View) => void): void {
  const [batch, ...perImage] = windowsShape;
  const step = Math.max(1, Math.floor(MOST_UNFOLDED / numelOf(perImage)));
  for (let first = 0; first < batch; first += step) {
    const count = Math.min(step, batch - first);
    withTemporaries(() => action((whole) => narrow(whole, 0, first, count)));
  }
}

export function convolve([out, weight, windows]: Operands<'convolve'>): void {
  const [, groups, filters, rows, columns] = out.shape;
  const depth = numelOf(weight.shape.slice(2));
  const matrices = weight.with([groups, filters, depth]);
  inParts(windows.shape, (part) => {
    const [batch] = part(out).shape;
    launch('matmul', [
      part(out).with([batch, groups, filters, rows * columns]),
      broadcastTo(matrices, [batch, ...matrices.shape]),
      reshaped(part(windows), [batch, groups, depth, rows * columns]),
      undefined,
    ]);
  });
}
