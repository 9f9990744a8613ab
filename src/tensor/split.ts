/** `split`, the one built-in operation with a gradient for each of several results. */
import { checkInteger } from '../core/checks';
import { showShape, type Shape } from '../core/shape';
import { fill, launch } from '../runtime/launch';
import { View } from '../runtime/view';
import type { Differentiable } from './autograd/differentiable';
import type { BackwardPass, Node } from './autograd/graph';
import { isRecording } from './autograd/mode';
import { MultiOutputNode } from './autograd/multi-output';
import { cutOf, inheritCut, wrap } from './operate';
import { checkDim, narrow } from './ops/shapes';
import type { Tensor } from './tensor';

/** Joins the pieces' gradients once. As slices, each would need one the size of the whole. */
class SplitNode extends MultiOutputNode {
  constructor(
    x: Differentiable,
    private readonly dim: number,
  ) {
    super('split', [x.node], [x.lastView]);
    this.connect(0);
  }

  protected backwardAll(gradients: (View | undefined)[], pass: BackwardPass): void {
    const [edge] = this.edges;
    const { backend, dtype } = gradients.find(Boolean) as View;
    const whole = View.allocate(backend, dtype, edge.shape);
    if (gradients.includes(undefined)) fill(whole, 0);

    const lengths = this.outputForms.map(({ shape }) => shape[this.dim]);
    for (const [position, piece] of piecesOf(whole, this.dim, lengths).entries()) {
      const gradient = gradients[position];
      if (gradient) launch('copy', [piece, gradient]);
    }
    pass.add(edge, whole);
  }
}

function piecesOf(view: View, dim: number, lengths: readonly number[]): View[] {
  let end = 0;
  return lengths.map((length) => {
    end += length;
    return narrow(view, dim, end - length, length);
  });
}

function checkLengths(sizes: unknown, shape: Shape, dim: number): number[] {
  const total = shape[dim];
  if (!Array.isArray(sizes)) {
    const size = checkInteger('split', 'the size', sizes, Math.min(total, 1));
    const count = total === 0 ? 1 : Math.ceil(total / size);
    return Array.from({ length: count }, (_, at) => Math.min(size, total - at * size));
  }
  const lengths = Array.from(sizes, (size) =>
    Math.abs(checkInteger('split', 'each size', size, 0)),
  );
  const sum = lengths.reduce((a, b) => a + b, 0);
  if (sum === total) return lengths;
  throw new RangeError(
    `split: the sizes add up to ${sum}, but dimension ${dim} of the shape ${showShape(shape)} ` +
      `has ${total}. Make them add up to that.`,
  );
}

export function split(x: Differentiable, sizes: number | readonly number[], dim: number): Tensor[] {
  const { view } = x;
  x.execution?.checkOperand('split', x);
  const along = checkDim('split', dim, view.shape);
  if (view.shape.length === 0) {
    throw new RangeError('split: a scalar has no dimension to split. Use unsqueeze(0) first.');
  }
  const lengths = checkLengths(sizes, view.shape, along);
  const results = piecesOf(view, along, lengths).map((piece) => wrap(x, piece));

  if (x.node && isRecording()) {
    const node = new SplitNode(x, along).seal();
    for (const result of results) {
      node.addOutput(result);
      (result.node as Node).aliases(x.node);
    }
    node.release();
  }
  const cut = cutOf(x);
  return results.map((result) => inheritCut(result, cut));
}
