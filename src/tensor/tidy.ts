/** Releasing tensors by scope. */
import { checkFunction, checkSynchronous, show } from '../core/checks';
import { withScope, type Scoped, type Survivors } from '../runtime/tidy-scope';
import { readerOf } from './autograd/gradient-holders';
import { forEachLeaf } from './containers';
import { TensorHandle } from './handle';
import type { Tensor } from './tensor';
import { unseenTensorsIn, warnOfUnseenTensors } from './unseen';

const NOTHING: Survivors = new Set();

/** Adds to `unseen` the instances of classes in the result, each with the tensors that it hides. */
function tensorsIn(result: unknown, unseen: [object, TensorHandle[]][]): Survivors {
  if (typeof result !== 'object' || result === null) return NOTHING;
  // The usual result needs no search, and no set.
  if (result instanceof TensorHandle && !result.holders) return { has: (each) => each === result };
  checkSynchronous('tidy', result, 'In asynchronous code, declare tensors with `using`.');
  const found = new Set<Scoped>();
  forEachLeaf(result, (leaf) => {
    if (!(leaf instanceof TensorHandle)) {
      unseen.push([leaf, unseenTensorsIn(leaf)]);
      return;
    }
    found.add(leaf);
    const reader = readerOf(leaf);
    if (reader) found.add(reader);
  });
  return found;
}

/**
 * Runs `action` and releases the tensors that it made, except those that it returns (also in arrays,
 * Maps, plain objects and `@tensorContainer`s), those that a module's field or an optimizer holds,
 * and those kept.
 */
export function tidy<T>(action: () => T): T {
  checkFunction('tidy', 'its argument', action);
  const unseen: [object, TensorHandle[]][] = [];
  const result = withScope(action, (returned) => tensorsIn(returned, unseen));
  for (const [instance, tensors] of unseen) {
    if (!tensors.some(({ isDisposed }) => isDisposed)) continue;
    warnOfUnseenTensors(instance, 'tidy has released although it was returned');
  }
  return result;
}

/** Exempts a tensor from every `tidy`, and returns it. */
export function keep<T extends Tensor>(tensor: T): T {
  if (!(tensor instanceof TensorHandle)) {
    throw new TypeError(`keep: expected a Tensor, not ${show(tensor)}. Keep each one by itself.`);
  }
  // Reading the view refuses a tensor that is already gone.
  tensor.kept = Boolean(tensor.view);
  return tensor;
}
