/** One call of a collective: the ranks compare their calls, choose a route, and then send data. */
import { hostBackend, type Backend } from '../runtime/backend';
import { DistributedError } from '../runtime/collectives/error';
import type { GpuRoute } from '../runtime/collectives/gpu-route';
import { describeFailure } from '../runtime/collectives/mismatch';
import type { Collective, World } from '../runtime/collectives/world';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';
import { bytesOf, type Shape } from '../core/shape';
import type { DType } from '../core/dtype';

/** The other ranks. A group of one has none. */
export interface Peers {
  readonly world: World;
  readonly gpuRoute: GpuRoute;
}

/** Uninitialised and dense. The caller releases its storage. */
export function allocateView(backend: Backend, dtype: DType, shape: Shape): View {
  const storage = Storage.allocate(backend, bytesOf(shape, dtype));
  storage.escapeScope();
  return new View(storage, dtype, shape);
}

export class Call {
  /** The back end whose memory the data travels in. */
  carrier = hostBackend;
  /** Through the host, the description goes with the first data, which saves a trip to the thread. */
  private unsent: string | undefined;
  private hasAgreed = false;
  private readonly held: Storage[] = [];

  constructor(
    readonly operation: string,
    private readonly peers: Peers | undefined,
  ) {
    if (peers) peers.world.pending = operation;
  }

  get isAlone(): boolean {
    return this.peers === undefined;
  }

  /** Keeps the views' memory to the end of the call, even if their tensors are disposed or moved. */
  async begin(description: string, views: readonly View[]): Promise<void> {
    for (const { storage } of views) {
      storage.retain();
      this.held.push(storage);
    }
    this.unsent = description;
    if (!this.peers?.gpuRoute.isOpenTo(new Set(views.map((view) => view.backend)))) return;

    this.carrier = await this.peers.gpuRoute.choose(this.operation, description);
    this.unsent = undefined;
    this.hasAgreed = true;
  }

  async send(collectives: readonly Collective[]): Promise<void> {
    await this.peers?.world.run(this.operation, this.unsent, collectives);
    this.unsent = undefined;
    this.hasAgreed = true;
  }

  /** Memory that lasts to the end of the call, unless something retains it. */
  allocate(backend: Backend, dtype: DType, shape: Shape): View {
    const view = allocateView(backend, dtype, shape);
    this.held.push(view.storage);
    return view;
  }

  /** Keeps the other ranks from waiting for a call that has thrown on this one. */
  async abandon(error: unknown): Promise<void> {
    if (!this.peers || error instanceof DistributedError) return;
    const { world } = this.peers;
    if (this.hasAgreed) {
      world.fail(error as Error);
      return;
    }
    // They get an error that quotes this one, and so stay in step with this rank.
    await world.run(this.operation, describeFailure(this.operation, error), []).catch(() => {});
  }

  end(): void {
    if (this.peers) this.peers.world.pending = undefined;
    for (const storage of this.held.splice(0)) storage.release();
  }
}
