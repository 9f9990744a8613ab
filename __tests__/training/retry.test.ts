import { setImmediate } from 'node:timers/promises';
import {
  AdamW,
  cuda,
  DataLoader,
  empty,
  OutOfMemoryError,
  retryWithSmallerBatch,
  tidy,
  zeros,
  type Tensor,
} from 'module-device';
import { useSimulation } from '../support/devices';
import { newClassifier, newSamples, trainStep } from '../support/training';

describe('retryWithSmallerBatch', () => {
  useSimulation({ memory: '256KiB' });

  const kibibytes = (count: number) => empty([count, 256], { device: 'cuda' });

  /** The size of each attempt, and the memory that was in use as it began. */
  let attempts: [number, number][];
  beforeEach(() => (attempts = []));

  /** Needs three kibibytes for each row, and disposes none of them. */
  function attempt(size: number): number {
    attempts.push([size, cuda.memoryAllocated()]);
    const input = kibibytes(size);
    // The error's stack holds this closure, and with it the input.
    const widen = () => kibibytes(2 * input.shape[0]);
    return widen().shape[0] / 2;
  }

  const CLEAN_ATTEMPTS = [201, 100, 50].map((size) => [size, 0]);

  test('halves the size until it fits, and frees each failed attempt first', () => {
    expect(retryWithSmallerBatch(201, attempt)).toBe(50);
    expect(attempts).toEqual(CLEAN_ATTEMPTS);
  });

  test('frees a failed attempt inside a tidy, which still releases the good one', () => {
    expect(tidy(() => retryWithSmallerBatch(201, attempt))).toBe(50);
    expect(attempts).toEqual(CLEAN_ATTEMPTS);
    expect(cuda.memoryAllocated()).toBe(0);
  });

  test('frees a failed attempt whose error the caller has kept', () => {
    const errors: Error[] = [];
    retryWithSmallerBatch(201, (size) => {
      try {
        return attempt(size);
      } catch (error) {
        errors.push(error as Error);
        throw error;
      }
    });
    expect(attempts).toEqual(CLEAN_ATTEMPTS);
    expect(errors[0].stack).toMatch(/Out of memory.*widen/s);
  });

  test.each(['before', 'after'])('frees an attempt that fails %s an await', async (when) => {
    const result = retryWithSmallerBatch(201, async (size) => {
      if (when === 'after') await setImmediate();
      return attempt(size);
    });
    await expect(result).resolves.toBe(50);
    expect(attempts).toEqual(CLEAN_ATTEMPTS);
  });

  test('frees what an attempt held across an await', async () => {
    await retryWithSmallerBatch(201, async (size) => {
      attempts.push([size, cuda.memoryAllocated()]);
      const input = kibibytes(size);
      return [input, await zeros([2 * size, 256]).toAsync('cuda')];
    });
    expect(attempts).toEqual(CLEAN_ATTEMPTS);
  });

  test('leaves alone what a failed attempt stored elsewhere', () => {
    const history: Tensor[] = [];
    retryWithSmallerBatch(201, (size) => {
      history.push(zeros([1], { device: 'cuda' }).add(size));
      return attempt(size);
    });
    expect(history.map((entry) => entry.item())).toEqual([201, 100, 50]);
  });

  test('rethrows when a batch of one does not fit', async () => {
    const hopeless = jest.fn((_size: number) => kibibytes(300));
    expect(() => retryWithSmallerBatch(5, hopeless)).toThrow(OutOfMemoryError);
    expect(hopeless.mock.calls).toEqual([[5], [2], [1]]);

    const later = (size: number) => setImmediate(size).then(hopeless);
    await expect(retryWithSmallerBatch(5, later)).rejects.toThrow(OutOfMemoryError);
    expect(hopeless).toHaveBeenCalledTimes(6);
  });

  test('passes any other error on at once', async () => {
    const error = new RangeError('out of memory, it claims');
    const broken = jest.fn(() => {
      throw error;
    });
    expect(() => retryWithSmallerBatch(8, broken)).toThrow(error);
    await expect(retryWithSmallerBatch(8, () => setImmediate().then(broken))).rejects.toBe(error);
    expect(broken).toHaveBeenCalledTimes(2);
  });

  test('finds a size at which a pass with a DataLoader trains, starting clean each time', () => {
    const model = newClassifier(64).cuda();
    const optimizer = new AdamW(model.parameters(), { lr: 0.01 });
    const samples = newSamples(2048);
    const weights = cuda.memoryAllocated();

    const losses = retryWithSmallerBatch(1024, (batchSize) => {
      attempts.push([batchSize, cuda.memoryAllocated()]);
      const loader = new DataLoader(samples, { batchSize, device: 'cuda' });
      return Array.from(loader, (batch) => tidy(() => trainStep(model, optimizer, batch)));
    });
    expect(attempts).toEqual([1024, 512, 256, 128].map((size) => [size, weights]));
    expect(losses).toHaveLength(16);
    expect(optimizer.stateDict().get('state.0.step')?.item()).toBe(16);
  });

  test('refuses bad arguments', () => {
    expect(() => retryWithSmallerBatch(0, attempt)).toThrow(RangeError);
    expect(() => retryWithSmallerBatch(2.5, attempt)).toThrow(/whole number/);
    expect(() => retryWithSmallerBatch(2, 2 as never)).toThrow(/must be a function/);
  });
});

test('retryWithSmallerBatch also retries when the CPU has no room', () => {
  const fitting = retryWithSmallerBatch(4, (size) => empty([size > 1 ? 2 ** 48 : 1]).numel * size);
  expect(fitting).toBe(1);
});
