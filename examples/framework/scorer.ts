/** A model as the framework's users would write one, with a cache that is cheaper to rebuild than to move. */
import {
  arange,
  Linear,
  onDeviceTransfer,
  tidy,
  untracked,
  type Device,
  type Tensor,
} from 'module-device';
import { Model } from './model';

export class Scorer extends Model {
  readonly hidden: Linear;
  readonly output: Linear;
  /** Untracked, so that no move copies it. */
  @untracked positions: Tensor;

  constructor(readonly width: number) {
    super();
    this.hidden = new Linear(width, width);
    this.output = new Linear(width, 1);
    this.positions = this.computePositions(this.device);
  }

  forward(input: Tensor): Tensor {
    return this.output.forward(this.hidden.forward(input.add(this.positions)).relu());
  }

  @onDeviceTransfer
  rebuildPositions(device: Device): void {
    const stale = this.positions;
    this.positions = this.computePositions(device);
    stale.dispose();
  }

  private computePositions(device: Device): Tensor {
    return tidy(() => arange(0, this.width, { device }).sin());
  }
}
