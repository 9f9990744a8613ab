/** The record of a finished transfer, and the diagnostics channel that carries it. */
import { channel } from 'node:diagnostics_channel';
import type { Device } from '../core/device';

/** What a finished move did. */
export interface Transfer {
  /** The devices spanned before the move. */
  readonly from: readonly Device[];
  /** The devices spanned after it. */
  readonly to: readonly Device[];
  /** The size of the tensors that changed device. */
  readonly bytes: number;
  readonly milliseconds: number;
}

/** Messages are a `Transfer`, with `module` too when a module moved. */
export const transferChannel: {
  readonly hasSubscribers: boolean;
  publish(message: Transfer & { readonly module?: object }): void;
} = channel('module-device:transfer');
