/** The kernels of the WebGPU back end. */
import type { KernelTable } from '../compute';

export const KERNELS: KernelTable = {};
