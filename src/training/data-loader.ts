/** Batches of the rows of some tensors, with the next one uploaded while the present one computes. */
import { checkBoolean, checkInteger, checkOptions, show } from '../core/checks';
import { device, type Device, type DeviceLike } from '../core/device';
import { showShape } from '../core/shape';
import { backendFor } from '../runtime/devices';
import { withTemporaries } from '../runtime/scope';
import { readOperand } from '../tensor/operands';
import type { Tensor } from '../tensor/tensor';
import { checkHasData, requestFor } from '../tensor/transfer';
import { ownsItsTensors } from '../tensor/unseen';
import { Lookahead } from './lookahead';
import { PendingBatch } from './pending-batch';
import { copyRows, plainOrder, seededOrder, shuffledOrder } from './rows';
import { checkShard, rowsOfShard, type Shard } from './shard';

/** The options of `DataLoader`. */
export interface DataLoaderOptions {
  /** The rows in a batch. It defaults to 1. */
  batchSize?: number;
  /** Whether each pass takes a new random order. It defaults to false. */
  shuffle?: boolean;
  /**
   * With one, the order follows from it and `epoch`, and otherwise from `manualSeed`. With `shard` it
   * defaults to 0, since all ranks must shuffle alike.
   */
  seed?: number;
  /**
   * Takes only this rank's share of the rows, such as a process group's. Every rank gets the same
   * number of batches: the first rows serve again to even them out, or with `dropLast` the last go.
   */
  shard?: Shard;
  /** Whether to leave out a last batch that is short. It defaults to false. */
  dropLast?: boolean;
  /** Where the batches are to be. By default each tensor's rows stay on its device. */
  device?: DeviceLike;
}

/** One new tensor for each of a loader's. They are the caller's, and `using` releases them all. */
export type DataBatch<T extends readonly Tensor[]> = {
  -readonly [Position in keyof T]: Tensor;
} & Disposable;

const OPTIONS = ['batchSize', 'shuffle', 'seed', 'shard', 'dropLast', 'device'];

function countRows(tensors: unknown): number {
  if (!Array.isArray(tensors) || tensors.length === 0) {
    throw new TypeError(
      `DataLoader: expected an array of tensors, not ${show(tensors)}. Pass [features, labels].`,
    );
  }
  const shapes = Array.from(tensors, (tensor) => readOperand('DataLoader', tensor).shape);
  if (shapes.every((shape) => shape.length > 0 && shape[0] === shapes[0][0])) return shapes[0][0];
  throw new RangeError(
    `DataLoader: cannot take rows from the shapes ${shapes.map(showShape).join(', ')}. ` +
      'Give every tensor a first dimension of the same size, with one row for each sample.',
  );
}

function disposable(tensors: Tensor[]): Tensor[] {
  const dispose = () => tensors.forEach((tensor) => tensor.dispose());
  return Object.defineProperty(tensors, Symbol.dispose, { value: dispose });
}

/** An iterable of batches. It reads the caller's tensors, which must outlive its use. */
export class DataLoader<const T extends readonly Tensor[] = readonly Tensor[]> implements Iterable<
  DataBatch<T>
> {
  /** The number of batches in one pass. */
  readonly length: number;
  private readonly tensors: readonly Tensor[];
  private readonly rowCount: number;
  private readonly ownRowCount: number;
  private readonly shard: Shard | undefined;
  private readonly seed: number | undefined;
  private readonly batchSize: number;
  private readonly shuffle: boolean;
  private readonly device: Device | undefined;
  private passes = 0;

  constructor(tensors: T, options: DataLoaderOptions = {}) {
    checkOptions('DataLoader', options, OPTIONS);
    const { batchSize = 1, shuffle = false, dropLast = false } = options;
    this.rowCount = countRows(tensors);
    this.tensors = [...tensors];
    ownsItsTensors(this);
    this.batchSize = checkInteger('DataLoader', 'batchSize', batchSize, 1);
    this.shuffle = checkBoolean('DataLoader', 'shuffle', shuffle);
    const round = checkBoolean('DataLoader', 'dropLast', dropLast) ? Math.floor : Math.ceil;
    this.shard = options.shard === undefined ? undefined : checkShard(options.shard);
    const { seed = this.shard ? 0 : undefined } = options;
    this.seed = seed === undefined ? undefined : checkInteger('DataLoader', 'seed', seed, 0);
    this.ownRowCount = round(this.rowCount / (this.shard?.size ?? 1));
    this.length = round(this.ownRowCount / batchSize);

    if (options.device === undefined) return;
    const backend = backendFor(device(options.device));
    for (const tensor of tensors) checkHasData(tensor.view, backend, () => tensor.path());
    this.device = backend.device;
  }

  /** The number of passes that have begun. With a `seed` or a `shard`, set it to resume a run. */
  get epoch(): number {
    return this.passes;
  }

  set epoch(epoch: number) {
    this.passes = checkInteger('DataLoader', 'epoch', epoch, 0);
  }

  /** One pass over the rows. Leaving it early frees the batch that was under way. */
  *[Symbol.iterator](): Generator<DataBatch<T>, void> {
    const order = this.nextOrder();
    const uploads = this.device && this.tensors.some((tensor) => tensor.device !== this.device);
    const lookahead = uploads ? new Lookahead(backendFor(this.device)) : undefined;

    const take = (index: number): DataBatch<T> => {
      const present = lookahead?.take() ?? this.start(index, order);
      try {
        if (index + 1 < this.length) lookahead?.begin(() => this.start(index + 1, order));
        return disposable(present.take()) as DataBatch<T>;
      } finally {
        present.release();
      }
    };

    try {
      for (let index = 0; index < this.length; index++) yield take(index);
    } finally {
      lookahead?.stop();
    }
  }

  /** The rows of the next pass, or `undefined` for all of them as they are. */
  private nextOrder(): Int32Array | undefined {
    const { rowCount, seed, shard } = this;
    const epoch = this.passes++;
    if (!this.shuffle) return shard && rowsOfShard(plainOrder(rowCount), shard, this.ownRowCount);
    const order = seed === undefined ? shuffledOrder(rowCount) : seededOrder(rowCount, seed, epoch);
    return shard ? rowsOfShard(order, shard, this.ownRowCount) : order;
  }

  private start(index: number, order: Int32Array | undefined): PendingBatch {
    const first = index * this.batchSize;
    const count = Math.min(this.batchSize, this.ownRowCount - first);
    const target = { device: this.device, dtype: undefined };
    return withTemporaries(() => {
      const rows = this.tensors.map(({ view }) => copyRows(view, first, count, order));
      return new PendingBatch(rows.map((view) => requestFor(view, target)));
    });
  }
}
