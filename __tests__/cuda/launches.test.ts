/** Which kernels a shape launches on a real card's figures, and with how many blocks. */
import { arange, cuda, empty, tidy, type Tensor } from 'module-device';
import { useSimulation } from '../support/devices';
import { driverCallsOf, launchesOf } from '../support/driver';
import { batchForLargeTiles, largestGrid, multiprocessors } from '../support/kernels';

const on = (...shape: number[]) => empty(shape, { device: 'cuda' });

/** Takes a weight that is laid out as a linear layer's. */
const linear = (x: Tensor, weight: Tensor) => x.matmul(weight.transpose(0, 1));

describe.each(['T4', 'RTX 4090', 'A100', 'H100', 'Jetson Orin'] as const)(
  'on a dry-run %s',
  (card) => {
    const simulation = useSimulation({ card, execute: false });
    const launches = (action: () => unknown) => launchesOf(simulation(), () => tidy(action));

    test.each([
      ["GPT-2's attention output", () => on(1, 768).matmul(on(768, 768))],
      ["GPT-2's MLP output", () => on(1, 3072).matmul(on(3072, 768))],
      ['the first as a linear layer', () => linear(on(1, 768), on(768, 768))],
      ['the second as a linear layer', () => linear(on(1, 3072), on(768, 3072))],
      ['a product of 256 by 256, over 16,384', () => on(256, 16_384).matmul(on(16_384, 256))],
      ['a sum of 2^20', () => on(2 ** 20).sum()],
      ['a sum of a million', () => on(1e6).sum()],
      ['an argmax of 50,257', () => on(1, 50_257).argmax(1)],
      ["a bias's gradient", () => on(4096, 768).sum(0)],
    ])('%s has a block for every multiprocessor', (_, action) => {
      const [first, ...later] = launches(action);
      expect(first.blocks).toBeGreaterThanOrEqual(multiprocessors());
      expect(later.length).toBeLessThanOrEqual(2);
    });

    test.each([
      ['a product that fills the GPU', () => on(4096, 768).matmul(on(768, 768))],
      ['a shallow product', () => on(64, 64).matmul(on(64, 64))],
      ['a short sum', () => on(4096).sum()],
      ['a softmax of 50,257', () => on(8, 50_257).softmax()],
    ])('%s takes one launch', (_, action) => {
      expect(launches(action)).toHaveLength(1);
    });

    test('the sizes in kernels/matmul.test.ts reach each kernel', () => {
      const kernelsOf = (m: number, n: number, k: number, ...batch: number[]) =>
        launches(() => on(...batch, m, k).matmul(on(...batch, k, n))).map(({ kernel }) => kernel);
      expect(kernelsOf(3, 37, 131)).toEqual(['matvecAlongColumns']);
      expect(kernelsOf(17, 65, 35)).toEqual(['matmulFlat']);
      expect(kernelsOf(65, 67, 33)).toEqual(['matmulSmall']);
      expect(kernelsOf(129, 131, 17, ...batchForLargeTiles())).toEqual(['matmulLarge']);
      expect(kernelsOf(1, 36, 256)).toEqual(['matvecAlongColumns', 'addPartialProducts']);
      expect(kernelsOf(49, 5, 419, 2)).toEqual(['matmulSmall', 'addPartialProducts']);
    });

    test('the tests that reuse a block know the largest grid', () => {
      const [softmax] = launches(() => on(largestGrid() + 3, 516).softmax());
      expect(softmax).toMatchObject({ blocks: largestGrid(), block: [64, 1, 1] });
    });

    test('arange waits for nothing, and copies nothing', async () => {
      const positions = () => arange(0, 2 ** 20, { device: 'cuda', dtype: 'int64' });
      positions();
      const { thisThread } = await driverCallsOf(simulation(), positions);
      expect(thisThread).toMatchObject({ blockingWaits: 0, spinningWaits: 0, pageableCopies: 0 });
      expect(launches(positions).map(({ kernel }) => kernel)).toEqual(['arange']);
    });
  },
);

describe('on a GPU with no room for partial results', () => {
  const simulation = useSimulation({ card: 'H100', execute: false, cacheMemory: false });

  test.each([
    ['a product', (x: Tensor) => x.matmul(x.transpose(0, 1))],
    ['a sum', (x: Tensor) => x.sum()],
  ])('%s runs unsplit', (_, operation) => {
    const x = on(1, 20_000);
    const count = () => launchesOf(simulation(), () => operation(x)).length;
    expect(count()).toBe(2);
    using _failure = simulation().fail('allocate', { after: 1 });
    expect(count()).toBe(1);
    expect(() => cuda.synchronize()).not.toThrow();
  });
});
