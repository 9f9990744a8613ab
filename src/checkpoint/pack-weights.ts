/** Packs a checkpoint's floats for the layers that are quantised, a few megabytes at a time. */
import { CPU, META, type Device } from '../core/device';
import { isStorageFloat, sizeOf } from '../core/dtype';
import { OutOfMemoryError } from '../core/errors';
import { BLOCK_VALUES, blockBytes, type QuantizationFormat } from '../core/quantization-format';
import { MIB } from '../core/size';
import { checkPath } from '../files/paths';
import type { TreeTensor } from '../module/tree';
import { OffloadFile } from '../offloading/offload-file';
import { hostBackend } from '../runtime/backend';
import { copyPiecesAsync } from '../runtime/copy';
import { backendFor, whyUnavailable } from '../runtime/devices';
import { withTemporaries } from '../runtime/scope';
import { Storage } from '../runtime/storage';
import { View } from '../runtime/view';
import { quantize } from '../tensor/ops/quantized';
import { narrow } from '../tensor/ops/shapes';
import { writeInto } from '../tensor/ops/write';

/** A few milliseconds of packing, which holds the main thread. */
const SLAB_BLOCKS = 2 ** 15;

/** With an `offloadDir`, packed weights are written to it whenever this much is in memory. */
const SPILL_BYTES = 16 * MIB;

export interface PackingOptions {
  /** Where the packed weight is bound, if that is known before the weights are planned. */
  readonly deviceFor: (entry: TreeTensor) => Device;
  readonly offloadDir: string | URL | undefined;
  readonly signal: AbortSignal;
  readonly onBytes: ((bytes: number) => void) | undefined;
}

export class WeightPacker {
  private packedBytes = 0;
  private isDeviceFull = false;
  /** The storages that are still to be written to `offloadDir`. */
  private readonly unwritten = new Set<Storage>();

  /** `values` are a load's, by the model's keys. Its owner releases whatever is in it. */
  constructor(
    private readonly values: Map<string, View>,
    private readonly options: PackingOptions,
  ) {}

  /** Replaces an entry's floats with their packed form. */
  async pack(entry: TreeTensor, format: QuantizationFormat): Promise<void> {
    const floats = this.values.get(entry.path) as View;
    const packed = await this.allocate(entry);
    this.values.set(entry.path, packed);
    try {
      await this.fill(packed, floats, format);
    } finally {
      floats.storage.release();
    }

    this.unwritten.add(packed.storage);
    const waiting = [...this.unwritten].reduce((sum, { nbytes }) => sum + nbytes, 0);
    if (waiting >= SPILL_BYTES) await this.spill();
  }

  /** Moves what has been packed into a file, which is removed once no tensor is stored in it. */
  async spill(): Promise<void> {
    const { values, unwritten, options } = this;
    const entries = [...values].filter(([, { storage }]) => unwritten.has(storage));
    unwritten.clear();
    if (options.offloadDir === undefined || entries.length === 0) return;

    const file = new OffloadFile(checkPath('loadModel', options.offloadDir));
    try {
      await file.write(() => entries.map(([, view]) => view));
      for (const [path, view] of entries) {
        const written = file.copyOf(view) as View;
        written.storage.retain();
        values.set(path, written);
        view.storage.release();
      }
    } finally {
      file.release();
    }
  }

  /** A device that is missing or full is for the transaction to report, so the host stands in. */
  private async allocate(entry: TreeTensor): Promise<View> {
    const { shape, nbytes } = entry.tensor;
    const device = this.options.deviceFor(entry);
    const isUsable = device !== META && !this.isDeviceFull && !whyUnavailable(device);
    const backend = backendFor(isUsable ? device : CPU);
    await backend.initialize();
    try {
      return new View(Storage.allocate(backend, nbytes), 'uint8', shape);
    } catch (error) {
      if (backend === hostBackend || !(error instanceof OutOfMemoryError)) throw error;
      this.isDeviceFull = true;
      return this.allocate(entry);
    }
  }

  private async fill(packed: View, floats: View, format: QuantizationFormat): Promise<void> {
    const { signal, onBytes } = this.options;
    const count = floats.numel / BLOCK_VALUES;
    const sources = floats.with([count, BLOCK_VALUES]);
    const targets = packed.with([count, blockBytes(format)]);
    const dtype = isStorageFloat(floats.dtype) ? 'float32' : floats.dtype;
    const slabBytes = Math.min(count, SLAB_BLOCKS) * BLOCK_VALUES * sizeOf(dtype);
    const buffer = Storage.allocate(hostBackend, slabBytes);
    try {
      for (let start = 0; start < count; start += SLAB_BLOCKS) {
        const length = Math.min(SLAB_BLOCKS, count - start);
        const from = narrow(sources, 0, start, length);
        const slab = new View(buffer, dtype, from.shape);
        await copyPiecesAsync([{ from, to: slab, count: slab.numel }], { signal });
        const target = narrow(targets, 0, start, length);
        withTemporaries(() => writeInto(target, quantize(slab, format), 'loadModel'));
        this.packedBytes += target.nbytes;
        onBytes?.(this.packedBytes);
      }
    } finally {
      buffer.release();
    }
  }
}
