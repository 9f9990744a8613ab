/** Moving a call's arguments to where it computes. */
import type { Device } from '../core/device';
import { forEachLeaf, withReplacements } from './containers';
import { Tensor } from './tensor';
import { toDevice } from './to-device';

/**
 * As `toDevice`, but a tensor that is already there, or that `mayStay` picks, is passed on as it is,
 * with no new handle.
 */
export function bringToDevice<T>(
  value: T,
  target: Device,
  mayStay?: (tensor: Tensor) => boolean,
): T {
  const elsewhere = new Map<Tensor, Tensor>();
  forEachLeaf(value, (leaf) => {
    if (leaf instanceof Tensor && leaf.device !== target && !mayStay?.(leaf)) {
      elsewhere.set(leaf, leaf);
    }
  });
  if (elsewhere.size === 0) return value;
  // A Map keeps its keys and has its values moved, which pairs each tensor with its copy.
  return withReplacements(value, toDevice(elsewhere, target)) as T;
}
