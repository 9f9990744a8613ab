/** Which GPU a rank has, and whether NCCL can carry its tensors. */
import { warnOnce } from '../../core/warnings';
import { hostBackend, type Backend } from '../backend';
import { cudaDriver } from '../cuda-driver';
import { findNccl, type LibrarySearch } from './libraries';
import type { World } from './world';

/** A scheduler may show each rank only its own GPU, and a machine may have too few. */
export function backendOfRank(localRank: number): Backend {
  const { gpus } = cudaDriver();
  return gpus.length > 0 ? gpus[localRank % gpus.length] : hostBackend;
}

export class GpuRoute {
  private nccl: LibrarySearch | undefined;
  /** NCCL connects on first use, which takes seconds, so that a job on the CPU never waits for it. */
  private connected: Backend | undefined;

  constructor(
    private readonly world: World,
    private readonly localRank: number,
  ) {}

  /** Whether this rank could send tensors on these back ends by NCCL. It warns if a GPU's cannot. */
  isOpenTo(backends: ReadonlySet<Backend>): boolean {
    const accelerator = [...backends].find((backend) => backend.isAccelerator);
    if (!accelerator) return false;
    if (accelerator.device.type !== 'cuda') {
      this.warn('NCCL carries only CUDA tensors.');
      return false;
    }
    const own = this.connected ?? backendOfRank(this.localRank);
    if (accelerator !== own || backends.size > 1) {
      this.warn(`NCCL carries only tensors that are all on group.device, which is ${own.device}.`);
      return false;
    }
    this.nccl ??= findNccl();
    if (this.nccl.library === undefined) this.warn(this.nccl.unavailableReason);
    return this.nccl.library !== undefined;
  }

  /**
   * For a rank to which it is open. Compares the ranks' calls, and gives the back end whose memory
   * carries the data: the GPU if it is open to all of them, and otherwise the host.
   */
  async choose(operation: string, description: string): Promise<Backend> {
    if (!(await this.world.run(operation, description, [], true))) {
      this.warn('Another rank has its tensors elsewhere, or has no NCCL.');
      return hostBackend;
    }
    if (this.connected) return this.connected;

    const gpu = backendOfRank(this.localRank);
    const failure = await this.world.connectGpus(operation, this.nccl?.library ?? '', gpu);
    if (failure === undefined) return (this.connected = gpu);
    const unavailableReason =
      `NCCL did not connect (${failure}). It needs a GPU of its own for each rank, and ` +
      'NCCL_DEBUG=WARN has it say more.';
    this.nccl = { unavailableReason };
    this.warn(unavailableReason);
    return hostBackend;
  }

  private warn(reason: string): void {
    if (process.env.MODULE_DEVICE_NCCL === 'off') return;
    warnOnce(
      'MODULE_DEVICE_THROUGH_HOST',
      'collectives',
      `A GPU's tensors pass through the host on their way to other ranks, which is slower. ${reason} ` +
        'MODULE_DEVICE_NCCL=off silences this.',
    );
  }
}
