/** Packing many tensors into a few buffers, since each collective has a fixed cost. */
import { sizeOf, type DType } from '../core/dtype';
import type { Backend } from '../runtime/backend';
import type { Collective } from '../runtime/collectives/world';
import { copyPiecesAsync, type Piece } from '../runtime/copy';
import type { View } from '../runtime/view';
import { writeInto } from '../tensor/ops/write';
import { allocateView, type Call } from './call';

/** A tensor of this size is worth a collective of its own, and can then be sent with no copy. */
const LARGE_BYTES = 2 ** 20;
const BUCKET_BYTES = 16 * 2 ** 20;

interface Copy {
  readonly from: View;
  readonly to: View;
}

export class Bucket {
  /** The positions of its tensors in the list that was packed, and their offsets in elements. */
  private readonly parts: { position: number; offset: number }[] = [];
  private count = 0;
  private memory: View | undefined;

  constructor(
    private readonly dtype: DType,
    /** Whether it is for one large tensor that travels in another dtype than its own. */
    readonly isLargeCast: boolean,
  ) {}

  get bytes(): number {
    return this.count * sizeOf(this.dtype);
  }

  add(position: number, numel: number): void {
    this.parts.push({ position, offset: this.count });
    this.count += numel;
  }

  /** The memory to send, and the copies that fill it from `views`. */
  prepare(views: readonly View[], carrier: Backend): { view: View; copies: Copy[] } {
    const first = views[this.parts[0].position];
    const isSendable = first.backend === carrier && first.dtype === this.dtype && first.isDense;
    if (this.parts.length === 1 && isSendable) return { view: first, copies: [] };

    if (this.memory?.backend !== carrier) this.release();
    const memory = (this.memory ??= allocateView(carrier, this.dtype, [this.count]));
    const copies = this.parts.map(({ position, offset }) => {
      const from = views[position];
      return { from, to: memory.with(from.shape, undefined, offset) };
    });
    return { view: memory, copies };
  }

  release(): void {
    this.memory?.storage.release();
    this.memory = undefined;
  }
}

/** It depends only on sizes and dtypes, so that every rank makes the same buckets. */
export function planBuckets(views: readonly View[], sentAs: (dtype: DType) => DType): Bucket[] {
  const buckets: Bucket[] = [];
  const open = new Map<DType, Bucket>();
  views.forEach(({ numel, dtype: own }, position) => {
    const dtype = sentAs(own);
    const bytes = numel * sizeOf(dtype);
    const isLarge = bytes >= LARGE_BYTES;
    let bucket = isLarge ? undefined : open.get(dtype);
    if (!bucket || bucket.bytes + bytes > BUCKET_BYTES) {
      bucket = new Bucket(dtype, isLarge && dtype !== own);
      buckets.push(bucket);
      if (!isLarge) open.set(dtype, bucket);
    }
    bucket.add(position, numel);
  });
  return buckets;
}

/** What crosses between devices goes as one batch, off the main thread. */
export async function copyAll(copies: readonly Copy[]): Promise<void> {
  const pieces: Piece[] = [];
  for (const { from, to } of copies) {
    if (from.backend !== to.backend && from.isDense && to.isDense && from.numel > 0) {
      to.storage.beginWrite();
      pieces.push({ from, to, count: from.numel });
    } else {
      writeInto(to, from);
    }
  }
  if (pieces.length > 0) await copyPiecesAsync(pieces, {});
}

export interface Exchange extends Omit<Collective, 'view'> {
  /** Set for a broadcast, in which a rank only sends or only receives. */
  readonly role?: 'root' | 'receiver';
  /** Collectives to run at the same time. */
  readonly beside?: readonly Collective[];
}

/** Runs one collective on each bucket, and leaves the results in `views`. */
export async function exchange(
  call: Call,
  buckets: readonly Bucket[],
  views: readonly View[],
  { role, beside = [], ...collective }: Exchange,
): Promise<void> {
  const prepared = buckets.map((bucket) => bucket.prepare(views, call.carrier));
  const copies = prepared.flatMap((each) => each.copies);
  if (role !== 'receiver') await copyAll(copies);
  await call.send([...beside, ...prepared.map(({ view }) => ({ ...collective, view }))]);
  if (role !== 'root') await copyAll(copies.map(({ from, to }) => ({ from: to, to: from })));
}

/** As `exchange`, with memory for one bucket at a time, so that a large model needs little more. */
export async function exchangeInTurn(
  call: Call,
  buckets: readonly Bucket[],
  views: readonly View[],
  how: Exchange,
): Promise<void> {
  for (const bucket of buckets) {
    try {
      await exchange(call, [bucket], views, how);
    } finally {
      bucket.release();
    }
  }
}
