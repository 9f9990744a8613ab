/** What sets the WebGPU device apart from other back ends. */
import { device } from '../../core/device';
import { OutOfMemoryError, WebGpuError } from '../../core/errors';
import type { KernelName } from '../../core/kernel-table';
import { showBytes } from '../../core/size';
import { native, nativeFailure } from '../../native/addon';
import { Backend, hostBackend } from '../backend';
import type { Operands } from '../launch';
import { withTemporaries } from '../scope';
import type { ComputeQueue } from './compute';
import { KERNELS } from './kernels';
import type { AdapterDescription } from './protocol';
import { WebGpuQueue } from './queue';

/** As `kBlockGranule` in addon/runtime/caching_allocator.h. */
const ALLOCATION_GRANULE = 512;

/** Shaders count bytes in 32 bits. */
const LARGEST_BUFFER = 2 ** 32 - 1;

/** WebGPU does not tell a GPU's memory. This share of the host's is about what Metal allows. */
const SHARE_OF_HOST_MEMORY = 0.75;

/** Nor does it tell whether a GPU is integrated, which nearly all of these makers' are. */
const INTEGRATED_VENDORS = ['apple', 'intel', 'arm', 'qualcomm'];

const LESS_THAN_ASSUMED =
  'The driver refused it all the same: WebGPU does not tell how much memory a GPU has, so set ' +
  'MODULE_DEVICE_WEBGPU_MEMORY to that.';

type AnyKernel = (queue: ComputeQueue, operands: Operands, scalars: readonly number[]) => void;

export class WebGpuBackend extends Backend {
  readonly queue: WebGpuQueue;
  readonly totalMemory: number;
  /** In bytes. */
  readonly largestTensor: number;

  /** A `memoryLimit` is the user's word for how much the GPU has to itself. */
  constructor(
    readonly adapter: AdapterDescription,
    memoryLimit: number | undefined,
  ) {
    const totalMemory =
      memoryLimit ?? Math.floor(hostBackend.memoryInfo().total * SHARE_OF_HOST_MEMORY);
    const largestBuffer = Math.min(adapter.limits.maxBufferSize, LARGEST_BUFFER);
    const largestTensor = largestBuffer - (largestBuffer % ALLOCATION_GRANULE);
    const isIntegrated = adapter.isSoftware || INTEGRATED_VENDORS.includes(adapter.vendor);
    super(device('webgpu'), native().openWebGpu(totalMemory, largestTensor), {
      isAccelerator: true,
      allocationGranule: ALLOCATION_GRANULE,
      sharesHostMemory: isIntegrated && memoryLimit === undefined,
      hasPointers: false,
      isSoftware: adapter.isSoftware,
    });
    this.totalMemory = totalMemory;
    this.largestTensor = largestTensor;
    this.queue = new WebGpuQueue(this, adapter);
  }

  override supports(kernel: KernelName): boolean {
    return kernel in KERNELS;
  }

  override dispatch(name: KernelName, operands: Operands, scalars: readonly number[]): void {
    const kernel = KERNELS[name] as AnyKernel | undefined;
    if (!kernel) throw new Error(`${this.device} has no kernel '${name}'.`);
    withTemporaries(() => kernel(this.queue, operands, scalars));
  }

  /** Shaders are compiled for the dtypes and layouts that they meet, so only copies can be readied. */
  override async warmUp(): Promise<void> {
    await new Promise<void>((done) => native().warmUp(this.id, done));
    this.memoryInfo();
  }

  override memoryInfo(): { free: number; total: number } {
    const { free, total } = super.memoryInfo();
    return { free: this.sharesHostMemory ? Math.min(free, this.systemFreeBytes()) : free, total };
  }

  override outOfMemory(requested: number): OutOfMemoryError {
    const error = super.outOfMemory(requested);
    const { device, allocated, reserved, free, total } = error;
    const facts = { device, requested, allocated, reserved, free, total };
    if (requested > this.largestTensor) {
      const explanation = `No tensor there can be larger than ${showBytes(this.largestTensor)}.`;
      return new OutOfMemoryError({ ...facts, explanation }, 'Split it.');
    }
    if (this.allocationSize(requested) >= free) return error;
    return new OutOfMemoryError({ ...facts, explanation: LESS_THAN_ASSUMED });
  }

  override translate(error: unknown): unknown {
    const failure = nativeFailure(error);
    if (failure?.kind !== 'webgpu') return super.translate(error);
    return new WebGpuError({ reason: failure.message, deviceLost: failure.lost });
  }
}
