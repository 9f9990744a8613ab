/**
 * Frees the memory of tensors that nobody disposed. V8 cannot see that memory and runs no finalizer
 * in a loop that never yields, so we ask for collections ourselves and then sweep the addon's table.
 */
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { MIB } from '../core/size';
import { native } from '../native/addon';
import type { DeviceId } from '../native/types';

type Collector = (options?: { type: 'minor' }) => void;

/** How far a device may grow past its live memory between collections: the larger of these. */
const LEAST_HEADROOM = 64 * MIB;
const HEADROOM_SHARE = 0.25;

/** Charged for each buffer besides its bytes, so that millions of tiny ones count too. */
const BUFFER_OVERHEAD = 512;

let collector: Collector | undefined;

function collect(options?: { type: 'minor' }): void {
  if (!collector) {
    // The flag gives `gc` to contexts made from now on, and leaves the user's global object alone.
    setFlagsFromString('--expose-gc');
    collector = runInNewContext('gc') as Collector;
  }
  // Some versions of V8 take any argument, even undefined, to mean a minor collection.
  if (options) collector(options);
  else collector();
}

/** Frees every buffer that no reachable tensor uses. */
export function reclaimUnreachable(): void {
  collect();
  native().sweep();
}

/** Reclaims in steps of rising cost, until `isEnough` says so. Returns its last answer. */
export function reclaimUntil(isEnough: () => boolean): boolean {
  native().sweep();
  if (isEnough()) return true;

  collect({ type: 'minor' });
  native().sweep();
  if (isEnough()) return true;

  reclaimUnreachable();
  return isEnough();
}

/**
 * Decides when a device's growth calls for a collection. Waiting for an allocation to fail would be
 * too late on the host, and would starve other processes on a GPU.
 */
export class MemoryPressure {
  /** What was allocated, less what was disposed, since the last collection. */
  private growth = 0;
  private liveBytes = 0;
  private headroom = LEAST_HEADROOM;

  constructor(private readonly device: DeviceId) {}

  allocated(bytes: number): void {
    this.growth += bytes + BUFFER_OVERHEAD;
  }

  freed(bytes: number): void {
    this.growth -= bytes + BUFFER_OVERHEAD;
    if (this.growth < -this.headroom) this.restartFrom(this.allocatedBytes());
  }

  relieve(): void {
    if (this.growth <= this.headroom) return;

    const isEnough = () => this.allocatedBytes() <= this.liveBytes + this.headroom / 2;
    if (reclaimUntil(isEnough)) {
      // What remains may be garbage too, so it must not raise the bar.
      this.liveBytes = Math.min(this.liveBytes, this.allocatedBytes());
      this.growth = this.allocatedBytes() - this.liveBytes;
    } else {
      this.restartFrom(this.allocatedBytes());
    }
  }

  private allocatedBytes(): number {
    return native().memoryStats(this.device).allocated;
  }

  private restartFrom(liveBytes: number): void {
    this.growth = 0;
    this.liveBytes = liveBytes;
    this.headroom = Math.max(LEAST_HEADROOM, liveBytes * HEADROOM_SHARE);
  }
}
