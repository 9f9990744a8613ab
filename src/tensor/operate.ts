/** The bridge from tensors to operations, which see only views and never think about ownership. */
import { isFloat, type DType } from '../core/dtype';
import { markTemporaries, releaseTemporaries } from '../runtime/scope';
import type { View } from '../runtime/view';
import { withCasts } from './autocast';
import type { Differentiable } from './autograd/differentiable';
import { Node, type Tape } from './autograd/graph';
import { currentMode, isRecording } from './autograd/mode';
import { mismatchAmong, readOperand } from './operands';
import type { Tensor } from './tensor';

const TENSOR_OR_NUMBER = 'a Tensor or a number';

type Operands = readonly (Differentiable | number)[];
type ViewOf<Operand> = Operand extends number ? number : View;
type ViewsOf<T extends Operands> = { [Position in keyof T]: ViewOf<T[Position]> };
type Operation<T extends Operands> = (views: ViewsOf<T>, tape: Tape | undefined) => View;

/**
 * Checks the operands, runs an operation on their views, and wraps its result. `run` gets a tape
 * only if a gradient is needed. The first `tensorCount` operands, at least one, must be tensors; the
 * rest may also be numbers.
 */
export function operate<const T extends Operands>(
  operation: string,
  operands: T,
  run: Operation<T>,
  tensorCount = operands.length,
): Tensor {
  const first = operands[0] as Differentiable;
  const views = new Array<View | number>(operands.length);
  let needsGradient = false;
  let cut: string | undefined;

  for (let position = 0; position < operands.length; position++) {
    const operand = operands[position];
    const takesNumber = position >= tensorCount;
    if (takesNumber && typeof operand === 'number') {
      views[position] = operand;
      continue;
    }
    const tensor = operand as Differentiable;
    views[position] = readOperand(operation, tensor, takesNumber ? TENSOR_OR_NUMBER : undefined);
    tensor.execution?.checkOperand(operation, tensor);
    if (tensor.lastView.backend !== first.lastView.backend) {
      throw mismatchAmong(operation, operands);
    }
    needsGradient ||= tensor.node !== undefined;
    cut ??= cutOf(tensor);
  }

  const node = needsGradient && isRecording() ? nodeFor(operation, operands, views) : undefined;
  const { autocast } = currentMode();
  const mark = markTemporaries();
  try {
    const result = autocast
      ? runWithCasts(operation, autocast, first, views, run, node)
      : wrap(first, run(views as ViewsOf<T>, node), node);
    return inheritCut(result, cut);
  } finally {
    releaseTemporaries(mark);
  }
}

/** Apart from `operate`, in which a closure would cost every call an allocation. */
function runWithCasts<T extends Operands>(
  operation: string,
  half: DType,
  first: Differentiable,
  views: (View | number)[],
  run: Operation<T>,
  node: Node | undefined,
): Tensor {
  const compute = (casts: (View | number)[]) => wrap(first, run(casts as ViewsOf<T>, node), node);
  return withCasts(operation, half, views, compute);
}

/** The `gradientCut` that an operand gives to its results. Under `noGrad` it gives none. */
export function cutOf({ node, gradientCut }: Differentiable): string | undefined {
  const mode = currentMode();
  if (mode.recording) return gradientCut;
  return mode.gradientCut && (node ? mode.gradientCut : gradientCut);
}

/** Passes what `cutOf` gave on to a result, or to the node that made it. */
export function inheritCut(result: Tensor, cut: string | undefined): Tensor {
  if (cut === undefined || !isFloat(result.dtype)) return result;
  (result.node instanceof Node ? result.node : result).gradientCut = cut;
  return result;
}

function nodeFor(operation: string, operands: Operands, views: (View | number)[]): Node {
  const nodes = operands.map((operand) => (typeof operand === 'number' ? undefined : operand.node));
  return new Node(operation, nodes, views);
}

/** A handle on a view that was computed from `first`, and perhaps shares its storage. */
export function wrap(first: Differentiable, view: View, node?: Node): Tensor {
  const result = first.handleOn(view);
  if (view.storage === first.lastView.storage) {
    result.origin = first.originOfViews();
    node?.aliases(first.node);
  }
  if (node && node.edges.length > 0 && isFloat(view.dtype)) result.node = node.seal();
  return result;
}

function nodeForMove(source: Differentiable): Node | undefined {
  if (!source.node || !isRecording()) return undefined;
  const node = nodeFor('to', [source], [source.view]);
  node.define(0, [], (gradient) => gradient);
  return node;
}

/** A handle on the same values as `source`, on any device and in any dtype, that gradients cross. */
export function wrapMoved(source: Differentiable, view: View): Tensor {
  return inheritCut(wrap(source, view, nodeForMove(source)), cutOf(source));
}

/**
 * As `wrapMoved`, for a copy that takes time. The node is recorded at once, since by the end
 * `source` may be disposed and any `noGrad` over. `move` gives its view to `adopt`.
 */
export async function wrapMovedAsync(
  source: Differentiable,
  move: (adopt: (view: View) => Tensor) => Promise<Tensor>,
): Promise<Tensor> {
  const node = nodeForMove(source)?.seal();
  const cut = cutOf(source);
  try {
    return await move((view) => {
      const result = source.handleOn(view);
      if (node && isFloat(view.dtype)) {
        node.retain();
        result.node = node;
      }
      return inheritCut(result, cut);
    });
  } finally {
    node?.release();
  }
}
