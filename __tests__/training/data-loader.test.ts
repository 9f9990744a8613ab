import {
  arange,
  cuda,
  CudaError,
  DataLoader,
  DeviceUnavailableError,
  DisposedError,
  empty,
  manualSeed,
  OutOfMemoryError,
  tensor,
  tidy,
  zeros,
  type DataLoaderOptions,
  type Tensor,
} from 'module-device';
import { expectNoLeaks, simulateCuda } from 'module-device/testing';
import { flatten } from '../support/close';
import {
  describeEachDevice,
  describeEachGpu,
  useSimulation,
  trackAllocated,
} from '../support/devices';

/** Row `n` has the features `[2n, 2n + 1]` and the label `n`. */
function numbered(rows: number, device = 'cpu'): [Tensor, Tensor] {
  return tidy(() => [
    arange(0, 2 * rows, { device }).reshape([rows, 2]),
    arange(0, rows, { dtype: 'int64', device }),
  ]);
}

function labelsOf(loader: DataLoader<[Tensor, Tensor]>): number[][] {
  return Array.from(loader, ([features, labels]) => {
    expect(features.toArray()).toEqual(flatten(labels).map((row) => [2 * row, 2 * row + 1]));
    return flatten(labels);
  });
}

function firstShuffle(seed: number, source: string, options: DataLoaderOptions = {}): number[] {
  const loader = new DataLoader(numbered(20, source), { batchSize: 6, shuffle: true, ...options });
  manualSeed(seed);
  return labelsOf(loader).flat();
}

describeEachDevice('a DataLoader', (device) => {
  test('gives the rows in order, on its device, with a last short batch', () => {
    const loader = new DataLoader(numbered(5), { batchSize: 2, device });
    expect(loader.length).toBe(3);
    expect(labelsOf(loader)).toEqual([[0, 1], [2, 3], [4]]);
    for (const [features, labels] of loader) {
      expect([features.device, labels.device, labels.dtype]).toEqual([device, device, 'int64']);
    }
  });

  test.each([
    [5, { batchSize: 2, dropLast: true }, [2, 2]],
    [4, { batchSize: 2 }, [2, 2]],
    [3, { batchSize: 100, shuffle: true }, [3]],
    [2, {}, [1, 1]],
    [0, { batchSize: 2, shuffle: true }, []],
  ])('cuts %i rows with %j into %j', (rows, options, sizes) => {
    const loader = new DataLoader(numbered(rows), { ...options, device });
    expect(labelsOf(loader).map(({ length }) => length)).toEqual(sizes);
    expect(loader.length).toBe(sizes.length);
  });

  test('shuffles every row exactly once, anew on each pass', () => {
    const loader = new DataLoader(numbered(20), { batchSize: 6, shuffle: true, device });
    manualSeed(3);
    const passes = [labelsOf(loader).flat(), labelsOf(loader).flat()];
    for (const pass of passes) expect(pass.toSorted((a, b) => a - b)).toEqual([...pass.keys()]);
    expect(passes[0]).not.toEqual(passes[1]);
  });

  test('shuffles by the seed alone, wherever the data is and the batches go', () => {
    const order = firstShuffle(4, 'cpu');
    expect(firstShuffle(4, 'cpu', { device })).toEqual(order);
    expect(firstShuffle(4, String(device))).toEqual(order);
    expect(firstShuffle(4, String(device), { device: 'cpu', batchSize: 3 })).toEqual(order);
    expect(firstShuffle(5, 'cpu', { device })).not.toEqual(order);
  });

  test.each([false, true])('takes permuted and narrow tensors (shuffle: %s)', (shuffle) => {
    const images = arange(0, 60, { dtype: 'uint8', device }).reshape([5, 3, 4]).permute([0, 2, 1]);
    const columns = arange(0, 10, { device }).reshape([2, 5]).transpose(0, 1);
    const rows = arange(0, 5, { dtype: 'int32', device });
    const loader = new DataLoader([images, columns, rows], { batchSize: 2, shuffle });
    expect.assertions(6);
    for (const [image, column, row] of loader) {
      expect(image.toArray()).toEqual(images.indexSelect(0, row).toArray());
      expect(column.toArray()).toEqual(columns.indexSelect(0, row).toArray());
    }
  });

  test('gives copies, which may be overwritten or disposed', () => {
    const loader = new DataLoader(numbered(3, String(device)), { batchSize: 2 });
    for (using batch of loader) batch[0].copyFrom(tensor(-1));
    expect(labelsOf(loader)).toEqual([[0, 1], [2]]);
  });

  test('goes on when each batch is taken in a tidy of its own', () => {
    const pass = new DataLoader(numbered(3), { device })[Symbol.iterator]();
    const taken: Tensor[] = [];
    const next = () => taken[taken.push((pass.next().value as Tensor[])[1]) - 1].item();
    expect([tidy(next), tidy(next), tidy(next)]).toEqual([0, 1, 2]);
    expect(() => taken[0].item()).toThrow(DisposedError);
  });

  test('leaks nothing when a pass is abandoned', async () => {
    const loader = new DataLoader(numbered(6), { batchSize: 2, shuffle: true, device });
    await expectNoLeaks(() => loader[Symbol.iterator]().next());
  });
});

describeEachGpu("a DataLoader's memory", (device) => {
  const BATCH_BYTES = 2 * 512;

  test('is the present batch and the next', () => {
    const allocated = trackAllocated(device);
    const held: number[] = [];
    for (using _batch of new DataLoader(numbered(6), { batchSize: 2, device })) {
      held.push(allocated() / BATCH_BYTES);
    }
    expect(held).toEqual([2, 2, 1]);
    expect(allocated()).toBe(0);
  });

  test('is free at once after a break or an error', () => {
    const allocated = trackAllocated(device);
    const loader = new DataLoader(numbered(6), { batchSize: 2, device });
    for (using _batch of loader) break;
    expect(allocated()).toBe(0);

    const fail = () => {
      for (const [features] of loader) features.item();
    };
    expect(() => tidy(fail)).toThrow(RangeError);
    expect(allocated()).toBe(0);
  });
});

describe('a DataLoader on a small GPU', () => {
  const simulation = useSimulation({ memory: '1MiB' });
  const kibibytes = (rows: number) => zeros([rows, 256]);

  test('has uploaded the next batch before it is asked for', () => {
    for (using _batch of new DataLoader([kibibytes(30)], { batchSize: 10, device: 'cuda' })) break;
    expect(simulation().stats().bytesUploaded).toBe(2 * 10 * 1024);
  });

  test('does without the upload ahead when only one batch fits', () => {
    const sizes: number[] = [];
    for (using batch of new DataLoader([kibibytes(2100)], { batchSize: 700, device: 'cuda' })) {
      sizes.push(batch[0].shape[0]);
    }
    expect(sizes).toEqual([700, 700, 700]);
  });

  test('gives up the batch that it uploaded ahead when the loop needs the room', () => {
    const rows = arange(0, 900).unsqueeze(1).expand([900, 256]);
    const firsts: number[] = [];
    for (using batch of new DataLoader([rows], { batchSize: 300, device: 'cuda' })) {
      using _activations = empty([700, 256], { device: 'cuda' });
      firsts.push(tidy(() => flatten(batch[0].slice(0, 0, 1))[0]));
    }
    expect(firsts).toEqual([0, 300, 600]);
  });

  test('holds nothing after a batch that does not fit', () => {
    const tensors = [kibibytes(700), kibibytes(700)];
    const loader = new DataLoader(tensors, { batchSize: 700, device: 'cuda' });
    expect(() => [...loader]).toThrow(OutOfMemoryError);
    expect(cuda.memoryAllocated()).toBe(0);
  });

  test('reports a failed upload, and holds nothing after it', () => {
    const loader = new DataLoader(numbered(6), { batchSize: 2, device: 'cuda' });
    using _failure = simulation().fail('copy');
    expect(() => [...loader]).toThrow(CudaError);
    expect(cuda.memoryAllocated()).toBe(0);
  });
});

describe('misuse of a DataLoader', () => {
  test.each([
    [() => new DataLoader(zeros([2]) as never), TypeError, /Pass \[features, labels\]/],
    [() => new DataLoader([]), TypeError, /expected an array of tensors/],
    [() => new DataLoader([[1, 2]] as never), TypeError, /Make one with tensor\(\)/],
    [() => new DataLoader([zeros([3, 2]), zeros([4])]), RangeError, /\[3, 2\], \[4\]/],
    [() => new DataLoader([tensor(1)]), RangeError, /first dimension/],
    [() => new DataLoader(numbered(2), { batchSize: 0 }), RangeError, /at least 1/],
    [() => new DataLoader(numbered(2), { batchSize: 1.5 }), TypeError, /whole number/],
    [() => new DataLoader(numbered(2), { batch_size: 2 } as never), TypeError, /'batchSize'/],
    [() => new DataLoader(numbered(2), { shuffle: 1 as never }), TypeError, /true or false/],
    [() => new DataLoader(numbered(2), { device: 99 }), DeviceUnavailableError, /cuda:99/],
    [
      () => new DataLoader([empty([2], { device: 'meta' })], { device: 'cpu' }),
      TypeError,
      /no data/,
    ],
  ])('is refused at construction (%#)', (construct, type, message) => {
    expect(construct).toThrow(type);
    expect(construct).toThrow(message);
  });

  test('a pass over disposed data is a DisposedError', () => {
    const tensors = numbered(2);
    const loader = new DataLoader(tensors);
    tensors[1].dispose();
    expect(() => [...loader]).toThrow(DisposedError);
  });

  test('a pass that outlives its simulation is a DisposedError', () => {
    using simulation = simulateCuda();
    const pass = new DataLoader(numbered(2), { device: 'cuda' })[Symbol.iterator]();
    pass.next();
    simulation.dispose();
    expect(() => pass.next()).toThrow(DisposedError);
  });
});
