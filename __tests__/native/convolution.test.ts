/** The CPU's two methods of convolution, at sizes that cross their vectors, tiles and blocks. */
import { Conv2d, manualSeed, noGrad, randn, setNumThreads, tidy } from 'module-device';
import type { ConvOptions, DType, Tensor } from 'module-device';
import { addon } from '../../src/native/addon';
import { hostBackend } from '../../src/runtime/backend';

const instructionSets = addon().instructionSets();
const defaultThreads = addon().threadCount();

type Case = [input: number[], filters: number, kernel: number, options?: ConvOptions];

const PACKED: Case[] = [
  [[2, 3, 41, 37], 13, 7, { stride: 2, padding: 3 }],
  [[1, 5, 30, 50], 8, 3, { dilation: 2 }],
  [[1, 100, 6, 6], 101, 3],
  [[1, 17, 15, 15], 20, 3, { stride: 2 }],
  [[1, 16, 13, 13], 16, 3, { dilation: [1, 2] }],
  [[3, 12, 9, 20], 12, 3, { groups: 12, padding: 1 }],
  [[1, 4, 50, 50], 3, 1],
];

const WINOGRAD: Case[] = [
  [[1, 16, 7, 7], 16, 3, { padding: 1 }],
  [[2, 38, 11, 12], 74, 3, { groups: 2 }],
  [[1, 17, 61, 58], 23, 3, { padding: [0, 2] }],
  [[1, 130, 4, 31], 149, 3],
  [[1, 16, 19, 19], 16, 3, { stride: 2, dilation: 2 }],
];

function build([shape, filters, kernel, options]: Case, dtype: DType, channelsLast = false) {
  const layer = new Conv2d(shape[1], filters, kernel, { ...options, dtype, bias: false });
  const x = channelsLast
    ? randn([shape[0], shape[2], shape[3], shape[1]], { dtype }).permute([0, 3, 1, 2])
    : randn(shape, { dtype });
  return { layer, x };
}

function byComposite(layer: Conv2d, x: Tensor): Tensor {
  const lacksKernel = jest.spyOn(hostBackend, 'supports').mockReturnValue(false);
  const result = layer.forward(x);
  lacksKernel.mockRestore();
  return result;
}

afterEach(() => {
  addon().useInstructionSet(instructionSets[0]);
  setNumThreads(defaultThreads);
});

describe.each(instructionSets)('Convolution with the %s instruction set', (name) => {
  beforeEach(() => {
    addon().useInstructionSet(name);
    setNumThreads(3);
    manualSeed(1);
  });

  test.each<[DType, number]>([
    ['float32', 1e-5],
    ['float16', 2e-3],
    ['bfloat16', 1.6e-2],
  ])('agrees with a product of unfolded windows, in %s', (dtype, tolerance) => {
    const isWrong = (each: Case, channelsLast: boolean) => {
      const { layer, x } = build(each, dtype, channelsLast);
      const error = layer.forward(x).sub(byComposite(layer, x)).abs().max().item();
      return !(error <= tolerance);
    };
    const wrong = [...PACKED, ...WINOGRAD].filter((each) =>
      noGrad(() => tidy(() => isWrong(each, false) || isWrong(each, true))),
    );
    expect(wrong).toEqual([]);
  });

  test('gives the same bits on any number of threads', () => {
    for (const each of [...PACKED, ...WINOGRAD]) {
      const { layer, x } = build(each, 'float32');
      const [expected, ...others] = [1, 2, 7].map((threads) => {
        setNumThreads(threads);
        return noGrad(() => layer.forward(x));
      });
      expect(others.map((other) => other.ne(expected).sum().item())).toEqual([0, 0]);
    }
  });

  test('spreads a NaN only to the windows that hold it', () => {
    const { layer, x } = build(WINOGRAD[0], 'float32');
    x.slice(1, 3, 4)
      .slice(2, 2, 3)
      .slice(3, 3, 4)
      .copyFrom(randn([1]).mul(NaN));
    const result = layer.forward(x);
    expect(result.ne(result).sum().item()).toBe(16 * 9);
  });
});
