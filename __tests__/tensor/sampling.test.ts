import {
  cuda,
  device,
  getRngState,
  manualSeed,
  ones,
  rand,
  setRngState,
  tensor,
  zeros,
  type Tensor,
} from 'module-device';
import { flatten } from '../support/close';
import { describeEachDevice, useSimulation } from '../support/devices';

const REPLACE = { replacement: true };

/** Each count must lie within 4.5 standard deviations of its mean, and so be 0 if that is. */
function expectFrequencies(draws: number[], probabilities: number[]): void {
  const counts = probabilities.map(() => 0);
  for (const draw of draws) counts[draw]++;
  const outliers = probabilities.flatMap((p, index) => {
    const mean = p * draws.length;
    const isNear = Math.abs(counts[index] - mean) <= 4.5 * Math.sqrt(mean * (1 - p));
    return isNear ? [] : { index, count: counts[index], mean };
  });
  expect([counts.length, outliers]).toEqual([probabilities.length, []]);
}

beforeEach(() => manualSeed(1));

test('each draw follows the weights that the earlier ones left', () => {
  const p = [0.1, 0, 0.6, 0.3];
  const pairs = tensor(p).mul(7).expand([20_000, 4]).multinomial(2);
  const joint = p.flatMap((first, a) =>
    p.map((second, b) => (a === b ? 0 : (first * second) / (1 - first))),
  );
  const codes = pairs.mul(tensor([4, 1], { dtype: 'int64' })).sum(1);
  expectFrequencies(flatten(codes), joint);
});

test.each([1, 5, 16, 17, 300])('with replacement, draws follow %i weights', (size) => {
  const weights = Array.from({ length: size }, (_, index) => (index * 7 + 1) % 5);
  const total = weights.reduce((sum, weight) => sum + weight);
  const probabilities = weights.map((weight) => weight / total);
  // Their sum is beyond float32.
  const rows = tensor([weights, weights.toReversed()]).mul(5e37);
  const [first, second] = rows.multinomial(10_000, REPLACE).toArray() as number[][];
  expectFrequencies(first, probabilities);
  expectFrequencies(second, probabilities.toReversed());
});

test('a uniform number of 0 does not make a weight lose to a zero', () => {
  const size = 2 ** 16;
  const seed = Array.from({ length: 2000 }).findIndex((_, each) => {
    manualSeed(each);
    return rand([size]).min().item() === 0;
  });
  manualSeed(seed);
  expect(new Set(flatten(ones([size]).multinomial(size))).size).toBe(size);
});

describeEachDevice('multinomial', (device) => {
  const weights = (values: number[] | number[][]) => tensor(values, { device });

  test('gives int64 indices for a list or for each row, and no gradient', () => {
    const list = weights([1, 2, 3]).to('bfloat16');
    list.requiresGrad = true;
    const drawn = list.multinomial(2);
    expect([drawn.shape, drawn.dtype, drawn.requiresGrad]).toEqual([[2], 'int64', false]);
    expect(ones([4, 3], { device }).multinomial(5, REPLACE).shape).toEqual([4, 5]);
    expect(ones([0, 3], { device }).multinomial(2).shape).toEqual([0, 2]);
  });

  test('draws every weight above 0, however small, before any that is 0', () => {
    const rows = weights([0, 3e38, -0, 1e-37, 0, 1]).expand([50, 6]);
    expect(
      new Set(
        rows
          .multinomial(3)
          .toArray()
          .toString()
          .match(/\d,\d,\d/g),
      ),
    ).toEqual(new Set(['1,5,3']));
  });

  test('follows manualSeed and setRngState, with the same draws as on the CPU', () => {
    const probabilities = rand([3, 1500]);
    const draw = (x: Tensor) => [x.multinomial(1), x.multinomial(9), x.multinomial(4, REPLACE)];
    manualSeed(3);
    const state = getRngState();
    const expected = draw(probabilities).map(flatten);
    expect(draw(probabilities).map(flatten)).not.toEqual(expected);
    setRngState(state);
    expect(draw(probabilities.to(device)).map(flatten)).toEqual(expected);
  });

  test.each<[number[], number, RegExp]>([
    [[1, -1e-9, 1], 1, /negative, infinite or NaN/],
    [[1, NaN, 1], 2, /negative, infinite or NaN/],
    [[1, Infinity, 1], 1, /negative, infinite or NaN/],
    [[1, -Infinity, 1], 1, /negative, infinite or NaN/],
    [[0, 0, 0], 1, /too few weights above 0/],
    [[0, 5, 0], 2, /too few weights above 0/],
  ])('refuses the row %j for %i draws, and the device stays usable', (row, count, message) => {
    const draw = () =>
      weights([[1, 1, 1], row])
        .multinomial(count)
        .toArray();
    expect(draw).toThrow(RangeError);
    expect(draw).toThrow(new RegExp(`^multinomial: .*${message.source}`));
    expect(weights([0, 1]).multinomial(1).toArray()).toEqual([1]);
  });

  test('with replacement, refuses a negative weight that a sum would hide, and all zeros', () => {
    const hidden = ones([40], { device }).pad([0, 1], -0.5);
    expect(() => hidden.multinomial(3, REPLACE).toArray()).toThrow(/negative/);
    expect(() => zeros([40], { device }).multinomial(3, REPLACE).toArray()).toThrow(/too few/);
  });
});

test('on meta it gives the shape, and draws nothing from the stream', () => {
  const state = flatten(getRngState());
  expect(ones([2, 40], { device: 'meta' }).multinomial(3, REPLACE).shape).toEqual([2, 3]);
  expect(flatten(getRngState())).toEqual(state);
});

describe('on a GPU', () => {
  const simulation = useSimulation();

  test('top-k and top-p sampling neither reads back nor waits', () => {
    const logits = rand([3000], { device: device('cuda') });
    const sample = () => {
      const { values, indices } = logits.topk(50);
      const p = values.div(0.7).softmax();
      return indices.gather(0, p.maskedFill(p.cumsum(0).sub(p).gt(0.9), 0).multinomial(1));
    };
    sample();
    cuda.synchronize();
    const { downloads, uploads, synchronizations } = simulation().stats();
    const token = sample();
    expect(simulation().stats()).toMatchObject({ downloads, uploads, synchronizations });
    expect(logits.indexSelect(0, token).item()).toBeGreaterThan(0.97);
  });
});
