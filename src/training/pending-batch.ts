/** A batch on its way to its device. It holds storage and no handle, so no `tidy` can touch it. */
import { DisposedError } from '../core/errors';
import { Shipment, type Order } from '../runtime/shipment';
import { Tensor } from '../tensor/tensor';
import { changesNothing, publishTransfer } from '../tensor/transfer';

export class PendingBatch {
  private readonly startedAt = performance.now();
  private readonly shipment: Shipment;
  private wait: (() => void) | undefined;

  /** Starts the copies on another thread. Release the batch, whether it was taken or not. */
  constructor(private readonly orders: readonly Order[]) {
    for (const { view } of orders) view.storage.retain();
    this.shipment = new Shipment(orders.filter((order) => !changesNothing(order)));
    try {
      this.wait = this.shipment.startDelivery();
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** Waits for the copies, and gives handles on them. */
  take(): Tensor[] {
    if (this.orders.some(({ backend }) => backend.closed)) {
      throw new DisposedError('A simulated device', 'Finish the loop before disposing it.');
    }
    this.finishCopies();
    publishTransfer(this.orders, this.startedAt);
    return this.orders.map(
      (order) => new Tensor(changesNothing(order) ? order.view : this.shipment.viewFor(order)),
    );
  }

  /** Waits for the copies too, so that the memory is free when it returns. */
  release(): void {
    try {
      this.finishCopies();
    } catch (error) {
      // Nobody wants these copies. But a kernel's bad index is reported only once, so it must pass.
      if (error instanceof RangeError) throw error;
    } finally {
      this.shipment.release();
      for (const { view } of this.orders) view.storage.release();
    }
  }

  private finishCopies(): void {
    const { wait } = this;
    this.wait = undefined;
    wait?.();
  }
}
