/** What the main thread and the worker that runs Dawn must agree on. */
import type { ComputeLimits } from './compute';

export interface WorkerData {
  readonly addonPath: string;
  /** The native library of the `webgpu` package. */
  readonly dawnPath: string;
}

/** What the worker announces once the device is open. */
export interface AdapterDescription {
  readonly name: string;
  readonly vendor: string;
  readonly driver: string;
  readonly isSoftware: boolean;
  readonly limits: ComputeLimits;
}

/** The worker's reason for not starting, when the machine has no GPU that Dawn can use. */
export const NO_ADAPTER = 'no adapter';

/** WebGPU copies and binds whole words. */
export const WORD_BYTES = 4;

/** A binding starts at a multiple of this many bytes, which suits every adapter. */
export const BINDING_ALIGNMENT = 256;

/** The size of a dispatch's uniform, which has bind group 1 to itself. */
export const UNIFORM_BYTES = 512;

/**
 * The worker's own buffer has this number. It starts with the record of a bad index, as the words
 * (raised, size, low half, high half). The rest is bound in place of operands that are empty.
 */
export const OWN_BUFFER = 0;
export const BAD_INDEX_BYTES = 16;

export const MAX_OPERANDS = 16;
