/**
 * What the code that launches WGSL kernels works with. That code runs on the main thread and only
 * queues dispatches, which run in order, each seeing all that the earlier ones wrote.
 */
import type { DType } from '../../core/dtype';
import type { KernelName } from '../../core/kernel-table';
import type { Shape } from '../../core/shape';
import type { Operands, Scalars } from '../launch';
import type { View } from '../view';

/** A shader sees every operand as 32-bit words, whatever its dtype. */
export type WordKind = 'plain' | 'atomic';

/**
 * A compute shader without its bindings, which `link` adds. It reaches an operand `a` only through
 * `load_a(i)` and `store_a(i, bits)`, and an atomic one also through `and_a(i, bits)`,
 * `or_a(i, bits)` and `exchange_a(i, expected, bits)`, a weak compare-and-swap that gives a bool.
 * So operands may overlap, and may be larger than one binding.
 *
 * Word 0 holds the view's first byte. Only the words that the view spans are sure to be bound.
 */
export interface ShaderSource {
  /** In the order in which `dispatch` is given their views. */
  readonly operands: Readonly<Record<string, WordKind>>;
  /** WGSL with the entry point `main`, and the `struct Parameters` of the uniform `parameters`. */
  readonly code: string;
  /** Declares `reportBadIndex(index: vec2u, size: u32)`, whose index is an int64, low word first. */
  readonly checksIndices?: boolean;
}

/** A shader that is compiled when it is first dispatched. */
export interface Shader {
  readonly source: ShaderSource;
}

/** The adapter's own limits, by WebGPU's names. */
export interface ComputeLimits {
  readonly maxBufferSize: number;
  readonly maxStorageBufferBindingSize: number;
  readonly maxStorageBuffersPerShaderStage: number;
  readonly maxComputeWorkgroupsPerDimension: number;
}

export interface ComputeQueue {
  readonly limits: ComputeLimits;
  /**
   * About how many multiplications one dispatch, or one submission, may do. A system resets a GPU
   * that stays busy with one for seconds, and the device is then lost.
   */
  readonly mostWork: number;

  /** The shader of this name. `generate` is called once, so the name must tell variants apart. */
  shader(name: string, generate: () => ShaderSource): Shader;

  /**
   * `parameters` are the words of `struct Parameters`, padding included, each taken modulo 2^32. An
   * empty view may be passed, but must not be used. With no workgroups, nothing runs.
   */
  dispatch(
    shader: Shader,
    operands: readonly View[],
    parameters: readonly number[],
    workgroups: readonly [x: number, y?: number, z?: number],
    work: number,
  ): void;

  /** Dense, uninitialised memory that lasts until the kernel returns. It throws if there is none. */
  scratch(dtype: DType, shape: Shape): View;
}

/** Queues a launch that has passed the checks of its row of addon/kernels/table.h. */
export type Kernel<Name extends KernelName> = (
  queue: ComputeQueue,
  operands: Operands<Name>,
  scalars: Scalars<Name>,
) => void;

/** A kernel takes every dtype that its row allows. One that has a composite may be left out. */
export type KernelTable = { readonly [Name in KernelName]?: Kernel<Name> };
