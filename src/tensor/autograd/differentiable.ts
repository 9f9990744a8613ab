/** The part of a tensor that takes part in gradients: its place in the graph, and its `grad`. */
import { checkArity } from '../../core/arguments';
import { checkBoolean, checkFunction } from '../../core/checks';
import { isFloat } from '../../core/dtype';
import { registration, type Registration } from '../../core/registration';
import { sameShape, showShape } from '../../core/shape';
import { denseCopy } from '../../runtime/launch';
import { withTemporaries } from '../../runtime/scope';
import { outsideScopes } from '../../runtime/tidy-scope';
import type { View } from '../../runtime/view';
import { TensorHandle } from '../handle';
import { checkSameDevice, readOperand } from '../operands';
import { filled } from '../ops/kernels';
import { addInto } from '../ops/write';
import type { Tensor } from '../tensor';
import { backward } from './backward';
import { addReader, disown, disownAndRecall, Owner } from './gradient-holders';
import { GradientHooks, type GradientHook } from './gradient-hooks';
import { Node, type GraphNode } from './graph';

/** The gradient members of a `Tensor`. */
export abstract class Differentiable extends TensorHandle {
  /**
   * The node that made this tensor, or the tensor itself if it is a leaf that needs a gradient.
   * @internal
   */
  node: GraphNode | undefined = undefined;
  /**
   * Says why it has no `node`, if it comes from code that should have given it one. Results inherit
   * it, and a `backward()` that gets this far reports it.
   * @internal
   */
  gradientCut: string | undefined = undefined;
  /**
   * Those of a leaf. A result's are on its node, which may outlive it.
   * @internal
   */
  gradientHooks: GradientHooks | undefined = undefined;
  private lastGradient: Tensor | undefined = undefined;

  /**
   * Makes a plain `Tensor`, which files below tensor.ts cannot name without an import cycle.
   * @internal
   */
  abstract handleOn(view: View): Tensor;

  /** Whether gradients flow back to this tensor. Set it on a tensor that no operation made. */
  get requiresGrad(): boolean {
    this.checkAlive();
    return this.node !== undefined;
  }

  set requiresGrad(required: boolean) {
    if (checkBoolean('Tensor', 'requiresGrad', required) === this.requiresGrad) return;
    if (this.node instanceof Node) {
      throw new TypeError(
        'requiresGrad cannot be turned off on the result of an operation. Use detach().',
      );
    }
    if (required) this.checkFloat('requiresGrad');
    this.node = required ? this : undefined;
  }

  /**
   * The sum of what `backward()` has found for this tensor, if anything. Assign `undefined` to clear
   * it, or a tensor to copy that. One that was read stays usable after it is cleared, as a result
   * made at that point would, but is disposed with this tensor unless a `tidy` returns it.
   */
  get grad(): Tensor | undefined {
    this.checkAlive();
    const { gradient } = this;
    if (gradient) addReader(gradient);
    return gradient;
  }

  set grad(value: Tensor | null | undefined) {
    this.checkAlive();
    if (value === this.gradient) return;
    if (value === undefined || value === null) {
      this.dropGradient();
      return;
    }

    this.checkFloat('grad');
    const given = this.readGradient('grad', value);
    withTemporaries(() => {
      const copy = denseCopy(given, this.dtype);
      this.dropGradient();
      this.addGradient(copy);
    });
  }

  /**
   * Adds the gradient of this tensor to the `grad` of each leaf that it depends on, and frees the
   * graph. A tensor of several elements needs `gradient`, the weight of each.
   */
  backward(gradient?: Tensor): void {
    checkArity('backward', arguments, 1);
    const { view, node } = this;
    if (!node) {
      if (this.gradientCut) throw new TypeError(`backward: ${this.gradientCut}`);
      throw new TypeError(
        'backward: this tensor depends on nothing that requires a gradient. ' +
          'Compute it outside noGrad(), from parameters or tensors with requiresGrad set.',
      );
    }
    if (gradient === undefined && view.numel !== 1) {
      throw new RangeError(
        `backward: a tensor of shape ${showShape(view.shape)} is not a single number. ` +
          'Reduce it with sum() or mean(), or pass a gradient of that shape.',
      );
    }
    const given = gradient === undefined ? undefined : this.readGradient('backward', gradient);
    backward(node, view, () => given ?? filled(view, view.shape, 1));
  }

  /**
   * Calls `hook` with this tensor's whole gradient in each `backward()`, before that goes further or
   * is added to `grad`. It runs without recording, inside a `tidy`, and may return another gradient.
   */
  registerGradientHook(hook: GradientHook): Registration {
    this.checkAlive();
    checkFunction('registerGradientHook', 'the hook', hook);
    if (!this.node) {
      throw new TypeError(
        'registerGradientHook: this tensor requires no gradient, so the hook would never run. ' +
          'Set requiresGrad, or compute it outside noGrad() from a tensor that has it.',
      );
    }
    this.node.gradientHooks ??= new GradientHooks(this.node === this ? this : this.withoutValues());
    return registration(this.node.gradientHooks.add(hook));
  }

  /** Releases this handle, its `grad`, and the part of the graph that only it leads to. */
  override dispose(): void {
    super.dispose();
    if (this.node instanceof Node) this.node.release();
    this.node = undefined;
    this.dropGradient(disownAndRecall);
  }

  /**
   * As `grad`, without counting as a read. A move rebinds it along with its tensor.
   * @internal
   */
  get gradient(): Tensor | undefined {
    return this.lastGradient?.isDisposed ? undefined : this.lastGradient;
  }

  /** @internal */
  get wantsGradient(): boolean {
    return this.node === this && !this.isDisposed;
  }

  /** @internal */
  addGradient(view: View): void {
    if (this.gradient) {
      addInto(this.gradient.view, view);
      return;
    }
    this.lastGradient = outsideScopes(() => this.handleOn(view));
    this.lastGradient.holders = [new Owner(this)];
  }

  /** A disposed handle of the same dtype, which keeps no memory reachable. */
  private withoutValues(): Tensor {
    const handle = this.handleOn(this.view);
    handle.dispose();
    return handle;
  }

  private dropGradient(drop = disown): void {
    if (!this.lastGradient) return;
    drop(this.lastGradient);
    this.lastGradient = undefined;
  }

  private readGradient(operation: string, gradient: Tensor): View {
    const given = readOperand(operation, gradient);
    checkSameDevice(operation, this, gradient);
    if (sameShape(given.shape, this.view.shape)) return given;
    throw new RangeError(
      `${operation}: a gradient of shape ${showShape(given.shape)} does not fit a tensor of ` +
        `shape ${showShape(this.view.shape)}. Give it the tensor's shape.`,
    );
  }

  private checkFloat(member: string): void {
    if (isFloat(this.dtype)) return;
    const packed = this.dtype === 'uint8' ? ' If it is a quantised weight, leave it frozen.' : '';
    throw new TypeError(
      `${member}: a tensor of ${this.dtype} has no gradient. Cast it with to('float32').${packed}`,
    );
  }
}
