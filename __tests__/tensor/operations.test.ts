import fc from 'fast-check';
import {
  arange,
  cat,
  crossEntropy,
  DisposedError,
  mseLoss,
  ones,
  synchronize,
  tensor,
  where,
  zeros,
} from 'module-device';
import type { Tensor } from 'module-device';
import { flatten } from '../support/close';
import { describeEachDevice } from '../support/devices';

const int = (values: number[]) => tensor(values, { dtype: 'int32' });
const matrix = () => zeros([2, 3]);

describe('number operands', () => {
  test('a whole number keeps the dtype, and a fraction makes integers float32', () => {
    expect(int([3]).mul(2).dtype).toBe('int32');
    expect(int([3]).mul(0.5).toArray()).toEqual([1.5]);
    expect(
      int([3])
        .maskedFill(int([1]).gt(0), -Infinity)
        .toArray(),
    ).toEqual([-Infinity]);
    expect(zeros([1], { dtype: 'float16' }).add(0.5).dtype).toBe('float16');
  });

  test('a bool mask times a number is a number', () => {
    expect(int([0, 1]).gt(0).mul(-100).toArray()).toEqual([0, -100]);
  });

  test('two numbers in where give float32', () => {
    expect(where(int([0, 1]).gt(0), 0, -1e9).dtype).toBe('float32');
  });

  test('one that an integer dtype cannot hold is refused, but can be compared with', () => {
    const largest = int([2 ** 31 - 1]);
    expect(() => largest.add(2 ** 31)).toThrow(/add: 2147483648 does not fit in int32/);
    expect(() => largest.maskedFill(largest.gt(0), 2 ** 31)).toThrow(RangeError);
    expect([2 ** 31, 1e30, Infinity].map((bound) => largest.lt(bound).item())).toEqual([1, 1, 1]);
  });
});

describe('shape errors give the operation and both shapes', () => {
  test.each<[string, string, () => unknown]>([
    ['add', '[2, 3] and [2]', () => matrix().add(zeros([2]))],
    ['lt', '[2, 3] and [3, 2]', () => matrix().lt(zeros([3, 2]))],
    ['maskedFill', '[2, 3] and [4]', () => matrix().maskedFill(zeros([4]).gt(0), 1)],
    ['where', '[2, 3] and [2]', () => where(tensor(1).gt(0), matrix(), zeros([2]))],
    ['matmul', '[2, 3] and [2, 3]', () => matrix().matmul(matrix())],
    ['matmul', '[2, 3] and []', () => matrix().matmul(tensor(1))],
    ['matmul', '[2, 1, 1] and [3, 1, 1]', () => zeros([2, 1, 1]).matmul(zeros([3, 1, 1]))],
    ['reshape', '[2, 3] and [4]', () => matrix().reshape([4])],
    ['reshape', '[2, 3] and [4, -1]', () => matrix().reshape([4, -1])],
    ['reshape', '[2, 3] and [-1, -1]', () => matrix().reshape([-1, -1])],
    ['reshape', '[2, 3] and [-1, 0]', () => matrix().reshape([-1, 0])],
    ['reshape', '[0] and [-1, 0]', () => zeros([0]).reshape([-1, 0])],
    ['expand', '[2, 3] and [4, 3]', () => matrix().expand([4, 3])],
    ['expand', '[2, 3] and [3]', () => matrix().expand([3])],
    ['expand', '[2, 3] and [-1, 2, 3]', () => matrix().expand([-1, 2, 3])],
    ['cat', '[2, 3] and [2, 4]', () => cat([matrix(), zeros([2, 4])], 0)],
    ['cat', '[2, 3] and [2]', () => cat([matrix(), zeros([2])], 1)],
    ['copyFrom', '[3] and [2, 3]', () => zeros([3]).copyFrom(matrix())],
    ['crossEntropy', '[2, 3] and [3]', () => crossEntropy(matrix(), int([0, 1, 2]))],
    ['mseLoss', '[2, 3] and [2]', () => mseLoss(matrix(), zeros([2]))],
  ])('%s of %s', (operation, shapes, run) => {
    expect(run).toThrow(RangeError);
    expect(run).toThrow(`${operation}: the shapes ${shapes} do not match.`);
  });
});

describe('bad arguments are refused', () => {
  test.each<[RegExp, () => unknown]>([
    [/sum: dimension 2 is out of range.*from -2 to 1/, () => matrix().sum(2)],
    [/softmax: dimension -3 is out of range/, () => matrix().softmax(-3)],
    [/permute: \[0, 0\] is not an order/, () => matrix().permute([0, -2])],
    [/permute: \[1\] is not an order/, () => matrix().permute([1])],
    [/slice: a scalar/, () => tensor(1).slice(0, 0, 1)],
    [/cat: a scalar/, () => cat([tensor(1)], 0)],
    [/max: the shape \[0, 3\] has no elements/, () => zeros([0, 3]).max(0)],
    [/argmax: the shape \[0\] has no elements/, () => zeros([0]).argmax()],
    [/reshape: .* at least -1, not -2/, () => matrix().reshape([-2, 3])],
    [/reshape: .* at most 8 dimensions/, () => tensor(1).reshape(Array<number>(9).fill(1))],
    [/unsqueeze: .* at most 8 dimensions/, () => zeros(Array<number>(8).fill(1)).unsqueeze(0)],
    [/overflows/, () => tensor(1).expand([2 ** 30, 2 ** 30])],
    [/overflows/, () => zeros([0]).reshape([0, 2 ** 40, 2 ** 40])],
    [
      /overflows/,
      () =>
        tensor(1)
          .expand([2 ** 30, 1])
          .add(tensor(1).expand([2 ** 30])),
    ],
    [/pow: int32 cannot hold the power -1/, () => int([2]).pow(-1)],
    [/indexSelect: .* must be a list/, () => matrix().indexSelect(0, int([0]).unsqueeze(0))],
  ])('with a RangeError: %s', (message, run) => {
    expect(run).toThrow(RangeError);
    expect(run).toThrow(message);
  });

  test.each<[RegExp, () => unknown]>([
    [/add: expected a Tensor or a number, not '1'/, () => matrix().add('1' as never)],
    [/matmul: expected a Tensor, not 2/, () => matrix().matmul(2 as never)],
    [/where: expected a Tensor, not true/, () => where(true as never, 1, 2)],
    [/cat: pass an array of one or more tensors/, () => cat([], 0)],
    [/cat: expected a Tensor, not \[ 1 \]/, () => cat([matrix(), [1] as never], 0)],
    [/reshape: a shape is an array/, () => matrix().reshape(6 as never)],
    [/permute: the order is an array/, () => matrix().permute(1 as never)],
    [/transpose: the dimension must be a whole number/, () => matrix().transpose(0.5, 1)],
    [/slice: end must be a whole number, not NaN/, () => matrix().slice(0, 0, NaN)],
    [/Write 'keepDim'/, () => matrix().sum(0, { keepdim: true } as never)],
    [/sum: the options must be an object/, () => matrix().sum(0, true as never)],
    [/approximate must be 'none' or 'tanh'/, () => matrix().gelu({ approximate: 'x' as never })],
    [/mean takes floating-point tensors, not int32/, () => int([1]).mean()],
    [/softmax takes floating-point tensors/, () => int([1]).softmax(0)],
    [/neg takes numbers, not bool/, () => matrix().gt(0).neg()],
    [/the mask must be bool, not float32/, () => matrix().maskedFill(matrix(), 0)],
    [/the indices must be int32 or int64, not float32/, () => matrix().indexSelect(0, zeros([1]))],
    [/the labels must be int32 or int64, not float32/, () => crossEntropy(matrix(), zeros([2]))],
    [/float32 and float16.*to\('float16'\)/, () => ones([2]).matmul(ones([2]).to('float16'))],
  ])('with a TypeError: %s', (message, run) => {
    expect(run).toThrow(TypeError);
    expect(run).toThrow(message);
  });

  test.each(['float64', 'int16', 'int8', 'uint8'] as const)('%s does not compute', (dtype) => {
    const x = ones([2], { dtype });
    const uses = [
      () => x.add(1),
      () => ones([2]).mul(x),
      () => x.exp(),
      () => x.eq(x),
      () => x.sum(),
      () => x.softmax(0),
      () => x.matmul(x),
      () => ones([2]).matmul(x),
    ];
    for (const use of uses) expect(use).toThrow(new RegExp(`${dtype}.*Cast .*with to\\(`));
  });

  test('a disposed operand, on either side', () => {
    const gone = matrix();
    gone.dispose();
    expect(() => gone.reshape([6])).toThrow(DisposedError);
    expect(() => matrix().add(gone)).toThrow(DisposedError);
    expect(() => matrix().copyFrom(gone)).toThrow(DisposedError);
  });
});

test('mseLoss warns when it broadcasts', () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation();
  expect(mseLoss(tensor([[0], [2]]), tensor([0, 2])).item()).toBe(2);
  expect(warn.mock.calls[0][0]).toMatch(/\[2, 1\] and \[2\] differ/);
  warn.mockRestore();
});

describe('views', () => {
  test('see writes to their base, and clones do not', () => {
    const base = matrix();
    const views = [
      base.reshape([3, 2]),
      base.transpose(0, 1).reshape([3, 1, 2]),
      base.permute([1, 0]),
      base.slice(1, 1).unsqueeze(0).squeeze(),
      base.expand([2, 2, 3]),
      base.contiguous(),
    ];
    const clone = base.clone();
    base.copyFrom(tensor(7));
    for (const view of views) expect(new Set(flatten(view))).toEqual(new Set([7]));
    expect(clone.sum().item()).toBe(0);
  });

  test('do not follow later changes to the shape that was passed', () => {
    const shape = [3, 2];
    const view = matrix().reshape(shape);
    shape[0] = 300;
    expect(view.shape).toEqual([3, 2]);
  });

  test('keep their order of elements through any reshape of any layout', () => {
    const factors = fc.array(fc.constantFrom<number>(1, 2, 3, 4, 6), {
      minLength: 1,
      maxLength: 4,
    });
    const picks = fc.array(fc.nat(11), { minLength: 8, maxLength: 8 });
    const property = fc.property(factors, picks, (shape, pick) => {
      const count = shape.reduce((product, size) => product * size);
      const view = arange(0, count)
        .reshape(shape)
        .transpose(pick[0] % shape.length, pick[1] % shape.length)
        .slice(pick[2] % shape.length, 0, 1 + pick[3]);

      let left = view.numel;
      const sizes = pick.slice(4).map((wanted) => {
        const size = left % (wanted + 1) === 0 ? wanted + 1 : 1;
        left /= size;
        return size;
      });
      expect(flatten(view.reshape([-1, ...sizes]))).toEqual(flatten(view));
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describeEachDevice('copyFrom', (device) => {
  test('broadcasts, casts and crosses devices, into a strided target', () => {
    const base = zeros([2, 3], { device, dtype: 'int32' });
    base.slice(1, 1).copyFrom(tensor([1.5, -2.5]));
    expect(flatten(base)).toEqual([0, 1, -2, 0, 1, -2]);
    expect(flatten(zeros([2, 3]).copyFrom(base))).toEqual([0, 1, -2, 0, 1, -2]);
  });

  test('comes after the work already queued on its target', () => {
    const x = ones([4], { device });
    const doubled = x.mul(2);
    x.copyFrom(tensor([5, 6, 7, 8]));
    expect([doubled.sum().item(), x.sum().item()]).toEqual([8, 26]);
  });

  test('reads all of a source that overlaps the target first', () => {
    const row = arange(0, 1000, { device });
    row.slice(0, 1).copyFrom(row.slice(0, 0, -1));
    expect(flatten(row)).toEqual([0, ...flatten(arange(0, 999))]);

    const square = arange(0, 4, { device }).reshape([2, 2]);
    expect(flatten(square.copyFrom(square.transpose(0, 1)))).toEqual([0, 2, 1, 3]);
  });

  test('refuses an expanded target, and a source with no data', () => {
    const x = zeros([1], { device });
    expect(() => x.expand([3]).copyFrom(ones([3]))).toThrow(/target is expanded/);
    expect(() => x.copyFrom(ones([1], { device: 'meta' }))).toThrow(/has no data/);
    expect(x.item()).toBe(0);
  });
});

describeEachDevice('an index out of range', (device) => {
  const index = (value: number) => tensor([0, value], { dtype: 'int64', device });
  const uses: [string, (x: Tensor, indices: Tensor) => Tensor][] = [
    ['indexSelect', (x, indices) => x.indexSelect(1, indices)],
    ['crossEntropy', crossEntropy],
  ];

  test.each(uses)('is a RangeError in %s, and the device stays usable', (_name, use) => {
    const x = ones([2, 3], { device });
    for (const bad of [3, -1, 2 ** 40]) {
      const read = () => use(x, index(bad)).toArray();
      expect(read).toThrow(`Index ${bad} is out of range for a dimension of size 3`);
    }
    expect(() => {
      use(x, index(3));
      if (device.type !== 'cpu') synchronize(device);
    }).toThrow(RangeError);
    expect(x.sum().item()).toBe(6);
  });
});
