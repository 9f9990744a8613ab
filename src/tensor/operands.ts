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

/** The error for operands that are known to be on several devices. It names a parameter if it can. */
export function mismatchAmong(
  operation: string,
  operands: readonly unknown[],
): DeviceMismatchError {
  const tensors = operands.filter((operand) => operand instanceof TensorHandle);
  const subject = tensors.find((tensor) => pathOf(tensor) !== undefined) ?? tensors[0];
  const stray = tensors.find((tensor) => tensor.lastView.backend !== subject.lastView.backend);
  return deviceMismatch(operation, subject, stray as TensorHandle);
}

let dispatchedCalls = 0;

/** Runs a dispatched model's `forward`, in which a mismatch has other causes and remedies. */
export function asDispatchedCall<T>(action: () => T): T {
  dispatchedCalls++;
  try {
    return action();
  } finally {
    dispatchedCalls--;
  }
}

const OFFLOADED_REMEDY =
  "That weight is offloaded, and is fetched only while its own module's forward runs. Put " +
  '@noSplit on the class that reads it and map that module as a whole, or look at it with cpu().';

const SPLIT_REMEDY =
  'The model is dispatched, and a forward has combined tensors from modules on different devices. ' +
  'Put @noSplit on its class and map that module as a whole, or move one tensor with ' +
  '.to(other.device).';

/** Refuses an offloaded weight that has not been fetched. One on the CPU may be inspected there. */
export function checkIsPresent(operation: string, weight: TensorHandle, computesOn: Device): void {
  const { device } = weight;
  if (device === computesOn || (device !== META && dispatchedCalls === 0)) return;
  throw new DeviceMismatchError({
    operation,
    devices: [computesOn, device],
    path: pathOf(weight),
    pathDevice: device,
    remedy: OFFLOADED_REMEDY,
  });
}

interface Side {
  readonly device: Device;
  readonly isOffloaded: boolean;
  readonly path: string | undefined;
}

/** The path of a parameter or buffer, also through a view of one that has not moved since. */
function pathOf(tensor: TensorHandle): string | undefined {
  const origin = tensor.origin && strengthen(tensor.origin);
  const isCurrent = origin?.lastView.storage === tensor.lastView.storage;
  return tensor.path() ?? (isCurrent ? origin.path() : undefined);
}

function sideOf(tensor: TensorHandle): Side {
  const { device } = tensor;
  const path = pathOf(tensor);
  const computesOn =
    tensor.offloadedFor ??
    (path && tensor.origin ? strengthen(tensor.origin)?.offloadedFor : undefined);
  return { device, path, isOffloaded: computesOn !== undefined && computesOn !== device };
}

/** `anchor` is the side that most likely is where it should be. */
function remedyFor(anchor: Side, other: Side): string {
  if (anchor.isOffloaded || other.isOffloaded) return OFFLOADED_REMEDY;
  if (anchor.device === other.device) {
    return 'One was made before the current simulation began: bring it over by way of cpu().';
  }

  const empty = [anchor, other].find(({ device }) => device === META);
  if (empty?.path) return 'It has no data yet: give the model its weights with loadModel().';
  if (empty) {
    const real = empty === anchor ? other : anchor;
    return `A tensor on meta has no data: make it on ${real.device}, or use .to('meta') on the other.`;
  }

  if (dispatchedCalls > 0) return SPLIT_REMEDY;
  const move = `.to('${anchor.device}')`;
  if (other.path) return `Move the module that holds ${other.path} with ${move}.`;
  if (!anchor.path) return `Move the tensor that is on ${other.device} with ${move}.`;
  return `Move the input with ${move}, or the model with .to('${other.device}').`;
}

function deviceMismatch(operation: string, a: TensorHandle, b: TensorHandle): DeviceMismatchError {
  const onGpu = (side: Side) => Number(side.device.type === 'cuda');
  const named = (side: Side) => Number(side.path !== undefined);
  const sides = [a, b].map(sideOf);

  const [first, second] = sides.toSorted((x, y) => onGpu(y) - onGpu(x) || named(y) - named(x));
  const [anchor, other] = named(second) > named(first) ? [second, first] : [first, second];
  const subject = other.path && (other.device === META || other.isOffloaded) ? other : anchor;
  return new DeviceMismatchError({
    operation,
    devices: [first.device, second.device],
    path: subject.path,
    pathDevice: subject.device,
    remedy: remedyFor(anchor, other),
  });
}
