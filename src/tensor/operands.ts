/** How every operation reads its tensors, and refuses those on different devices. */
import { show } from '../core/checks';
import { META, type Device } from '../core/device';
import { DeviceMismatchError } from '../core/errors';
import { strengthen } from '../native/addon';
import type { View } from '../runtime/view';
import { TensorHandle } from './handle';

/** The view that an operation computes with. `expected` is for the message. */
export function readOperand(operation: string, operand: unknown, expected = 'a Tensor'): View {
  if (operand instanceof TensorHandle) return operand.view;
  throw new TypeError(
    `${operation}: expected ${expected}, not ${show(operand)}. Make one with tensor().`,
  );
}

export function checkSameDevice(operation: string, a: TensorHandle, b: TensorHandle): void {
  if (a.lastView.backend !== b.lastView.backend) throw deviceMismatch(operation, a, b);
}

interface Side {
  readonly device: Device;
  readonly path: string | undefined;
}

/** The path of a parameter or buffer, also through a view of one that has not moved since. */
function pathOf(tensor: TensorHandle): string | undefined {
  const origin = tensor.origin && strengthen(tensor.origin);
  const isCurrent = origin?.lastView.storage === tensor.lastView.storage;
  return tensor.path() ?? (isCurrent ? origin.path() : undefined);
}

/** `anchor` is the side that most likely is where it should be. */
function remedyFor(anchor: Side, other: Side): string {
  const empty = [anchor, other].find(({ device }) => device === META);
  if (empty?.path) return 'It has no data yet: give the model its weights with loadModel().';
  if (empty) {
    const real = empty === anchor ? other : anchor;
    return `A tensor on meta has no data: make it on ${real.device}, or use .to('meta') on the other.`;
  }

  const move = `.to('${anchor.device}')`;
  if (other.path) return `Move the module that holds ${other.path} with ${move}.`;
  if (!anchor.path) return `Move the tensor that is on ${other.device} with ${move}.`;
  return `Move the input with ${move}, or the model with .to('${other.device}').`;
}

function deviceMismatch(operation: string, a: TensorHandle, b: TensorHandle): DeviceMismatchError {
  const onGpu = (side: Side) => Number(side.device.type === 'cuda');
  const named = (side: Side) => Number(side.path !== undefined);
  const sides = [a, b].map((tensor) => ({ device: tensor.device, path: pathOf(tensor) }));

  const [first, second] = sides.toSorted((x, y) => onGpu(y) - onGpu(x) || named(y) - named(x));
  const [anchor, other] = named(second) > named(first) ? [second, first] : [first, second];
  const subject = other.path && other.device === META ? other : anchor;
  return new DeviceMismatchError({
    operation,
    devices: [first.device, second.device],
    path: subject.path,
    pathDevice: subject.device,
    remedy: remedyFor(anchor, other),
  });
}
