/** A kind of accelerator, such as CUDA. It finds the machine's devices of that kind. */
import type { Backend } from './backend';

export interface Provider {
  /** Its devices are named `type:0`, `type:1` and so on. */
  readonly type: string;
  /** How messages name the kind. */
  readonly label: string;
  /** Whether an automatic device map leaves its devices out, unless `maxMemory` names them. */
  readonly isOptIn?: boolean;
  /** False until `backends` is first called, for a kind that is too slow to start without need. */
  hasStarted?(): boolean;
  /** Its devices, in the order of their indices. It never throws. */
  backends(): readonly Backend[];
  /** Why it has no device, and what to do about it. Asked only when it has none. */
  unavailableReason(): string;
  /** Does off the main thread what the first call of `backends` would do. */
  warmUp?(): Promise<void>;
}
