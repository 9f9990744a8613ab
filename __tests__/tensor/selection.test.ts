/** What PyTorch's fixtures cannot show of the operations that sort, pick, pad, split and stack. */
import {
  activationCheckpoint,
  arange,
  autocast,
  dispatchModel,
  Linear,
  Module,
  ModuleList,
  noGrad,
  ones,
  Parameter,
  stack,
  tensor,
  tidy,
  zeros,
  type Tensor,
} from 'module-device';
import { expectNoLeaks } from 'module-device/testing';
import { flatten } from '../support/close';
import { describeEachDevice, useSimulation } from '../support/devices';

const matrix = () => zeros([2, 3]);
const indices = (...shape: number[]) => zeros(shape, { dtype: 'int64' });
const bytes = () => zeros([2, 2], { dtype: 'uint8' });
const wrong = (value: unknown) => value as never;

test.each<[RegExp, () => unknown]>([
  [/^topk: k is 4, but dimension 1 of the shape \[2, 3\]/, () => matrix().topk(4)],
  [/^topk: k must be at least 0/, () => matrix().topk(-1)],
  [/^topk: dimension 2 is out of range/, () => matrix().topk(1, 2)],
  [/^sort: dimension -3 is out of range/, () => matrix().sort(-3)],
  [/^cumsum: dimension 2 is out of range/, () => matrix().cumsum(2)],
  [/^argmin: the shape \[0\] has no elements/, () => zeros([0]).argmin()],
  [/^min: the shape \[2, 0\] has no elements/, () => zeros([2, 0]).min(1)],
  [/^sum: \[1, -1\] names dimension 1 .* twice/, () => matrix().sum([1, -1])],
  [/^mean: dimension 2 is out of range/, () => matrix().mean([0, 2])],
  [/^multinomial: the count must be at least 1/, () => matrix().multinomial(0)],
  [/^multinomial: cannot draw 4 .* from 3 .*replacement/, () => matrix().multinomial(4)],
  [/^multinomial: the weights have the shape \[\]/, () => tensor(1).multinomial(1)],
  [/^multinomial: the weights have the shape \[2, 0\]/, () => ones([2, 0]).multinomial(1)],
  [/^multinomial: the weights have the shape \[1, 1, 1\]/, () => ones([1, 1, 1]).multinomial(1)],
  [/^gather: the shapes \[2, 3\] and \[2\]/, () => matrix().gather(0, indices(2))],
  [/^gather: the shapes \[2, 3\] and \[3, 1\]/, () => matrix().gather(1, indices(3, 1))],
  [/^gather: dimension 0 of the shape \[0\] is empty/, () => zeros([0]).gather(0, indices(1))],
  [/^scatter: the shapes \[2, 3\] and \[1, 4\]/, () => matrix().scatter(0, indices(1, 4), 1)],
  [/^scatter: .* \[2, 4\] and \[2, 3\]/, () => matrix().scatter(1, indices(2, 4), matrix())],
  [/^scatter: 256 does not fit in uint8/, () => bytes().scatter(0, indices(1, 1), 256)],
  [/^clamp: the shapes \[2, 3\] and \[2\]/, () => matrix().clamp(0, zeros([2]))],
  [
    /^clamp: .* does not fit in int32/,
    () =>
      matrix()
        .to('int32')
        .clamp(2 ** 31),
  ],
  [/^tril: the shape \[3\] is not that of a matrix/, () => zeros([3]).tril()],
  [/^pad: the amounts \[ 1 \] do not suit/, () => matrix().pad([1])],
  [/^pad: the amounts .* do not suit the shape \[3\]/, () => zeros([3]).pad([1, 1, 1, 1])],
  [/^pad: .* crop 4 from dimension 1/, () => matrix().pad([5, -4])],
  [/^pad: -Infinity does not fit in int64/, () => indices(2).pad([1, 1], -Infinity)],
  [/^split: the size must be at least 1/, () => matrix().split(0)],
  [/^split: the sizes add up to 2, but dimension 1/, () => matrix().split([1, 1], 1)],
  [/^split: each size must be at least 0/, () => matrix().split([3, -1])],
  [/^split: a scalar has no dimension/, () => tensor(1).split(1)],
  [/^stack: the shapes \[2, 3\] and \[3\]/, () => stack([matrix(), zeros([3])])],
  [/^stack: dimension 3 is out of range/, () => stack([matrix()], 3)],
  [/^stack: a tensor has at most 8/, () => stack([zeros(Array<number>(8).fill(1))])],
])('a RangeError says %s', (message, action) => {
  expect(action).toThrow(RangeError);
  expect(action).toThrow(message);
});

test.each<[RegExp, () => unknown]>([
  [/^topk: k must be a whole number/, () => matrix().topk(0.5)],
  [/^topk: uint8 tensors can be stored/, () => bytes().topk(1)],
  [/^sort: uint8 tensors can be stored/, () => bytes().sort()],
  [/^sort: the options must be an object/, () => matrix().sort(0, wrong(true))],
  [/^sort: unknown option 'reverse'/, () => matrix().sort(0, wrong({ reverse: true }))],
  [/^cumsum: the dimension must be a whole number/, () => matrix().cumsum(wrong(undefined))],
  [/^cumsum: uint8 tensors can be stored/, () => bytes().cumsum(0)],
  [/^min: the dimension must be a whole number/, () => matrix().min(wrong([0, 1]))],
  [/^multinomial takes floating-point tensors/, () => indices(2).multinomial(1)],
  [/^multinomial: the options must be an object/, () => ones([2]).multinomial(1, wrong(true))],
  [/^gather: the indices must be int32 or int64/, () => matrix().gather(0, matrix())],
  [/^gather: expected a Tensor/, () => matrix().gather(0, wrong([0]))],
  [/^scatter: .* one dtype/, () => matrix().scatter(0, indices(1, 1), indices(1, 1))],
  [/^clamp: there is no bound/, () => matrix().clamp()],
  [/^clamp: expected a Tensor or a number/, () => matrix().clamp(wrong({ min: 0 }))],
  [/^round takes numbers, not bool/, () => matrix().gt(0).round()],
  [/^isFinite: uint8 tensors can be stored/, () => bytes().isFinite()],
  [/^triu: the diagonal must be a whole number/, () => matrix().triu(0.5)],
  [/^pad: the amounts are an array/, () => matrix().pad(wrong(1))],
  [/^pad: the value must be a number/, () => matrix().pad([1, 1], wrong('reflect'))],
  [/^stack: pass an array of one or more/, () => stack([])],
])('a TypeError says %s', (message, action) => {
  expect(action).toThrow(TypeError);
  expect(action).toThrow(message);
});

test('of several elements for one place, the CPU keeps the last, and each gets the gradient', () => {
  const source = new Parameter(tensor([1, 2, 3]));
  const result = zeros([2]).scatter(0, indices(3), source);
  result.mul(5).sum().backward();
  expect([result.toArray(), source.grad?.toArray()]).toEqual([
    [3, 0],
    [5, 5, 5],
  ]);
});

describeEachDevice('picking and splitting', (device) => {
  const leaf = () => new Parameter(arange(0, 6, { device }).reshape([2, 3]));

  test.each([3, -1, 2 ** 40])('never follow the index %i', (bad) => {
    const index = tensor([[0], [bad]], { dtype: 'int64', device });
    const x = leaf();
    const message = `Index ${bad} is out of range for a dimension of size 3`;
    expect(() => x.gather(1, index).toArray()).toThrow(message);
    expect(() => x.scatter(1, index, 9).toArray()).toThrow(message);
    expect(flatten(x)).toEqual([0, 1, 2, 3, 4, 5]);
  });

  test('an index that is expanded along the rows moves them whole', () => {
    const x = new Parameter(arange(0, 12, { device }).reshape([2, 3, 2]));
    const index = tensor([2, 0], { dtype: 'int32', device, shape: [2, 1, 1] }).expand([2, 1, 2]);
    expect(flatten(x.gather(1, index))).toEqual([4, 5, 6, 7]);
    const result = x.scatter(1, index, x.gather(1, index).mul(-2));
    expect(flatten(result)).toEqual([0, 1, 2, 3, -8, -10, -12, -14, 8, 9, 10, 11]);
    result.sum().backward();
    expect(x.grad && flatten(x.grad)).toEqual([1, 1, 1, 1, -2, -2, -2, -2, 1, 1, 1, 1]);
  });

  test('a source that is larger than the index gets no gradient where it was not read', () => {
    const source = leaf();
    const index = tensor([[1, 0]], { dtype: 'int64', device });
    zeros([2, 2], { device }).scatter(1, index, source).sum().backward();
    expect(source.grad && flatten(source.grad)).toEqual([1, 1, 0, 0, 0, 0]);
  });

  test('pieces are views, and each has its own hooks and backward()', () => {
    const x = leaf();
    const [left, right] = x.split([1, 2], 1);
    right.registerGradientHook((gradient) => gradient.mul(10));
    left.sum().backward();
    right.sum().backward();
    expect(x.grad && flatten(x.grad)).toEqual([1, 10, 10, 1, 10, 10]);
    noGrad(() => right.copyFrom(zeros([], { device })));
    expect(flatten(x)).toEqual([0, 0, 0, 3, 0, 0]);
  });

  test('a write through one piece is noticed by the gradient of the whole', () => {
    const whole = leaf().mul(2);
    whole.split(1)[0].copyFrom(zeros([], { device }));
    expect(() => whole.sum().backward()).toThrow(/overwritten by copyFrom/);
  });
});

describe('with a GPU,', () => {
  const simulation = useSimulation();

  class Router extends Module {
    weight = new Parameter(arange(0, 12).reshape([3, 4]).sin());

    forward(x: Tensor): Tensor {
      const [first, ...rest] = this.weight.split(1);
      const { values, indices } = stack([first, ...rest])
        .mul(x)
        .topk(2);
      const picked = this.weight.clamp(x.neg(), x).gather(1, indices.squeeze(1));
      return picked.add(values.squeeze(1)).cumsum(1).tril().pad([1, 0]).sort(0).values.sum([0, 1]);
    }
  }

  function gradientOf(forward: (x: Tensor) => Tensor, device: string) {
    return tidy(() => {
      const x = new Parameter(tensor([0.5, 1, 1.5, 2], { device }));
      forward(x).backward();
      return flatten(x.grad as Tensor).map((value) => value.toFixed(4));
    });
  }

  test('they leak nothing, and work in a checkpoint and on offloaded weights', async () => {
    const model = new Router();
    model.weight.requiresGrad = false;
    const expected = gradientOf((x) => model.forward(x), 'cpu');
    const checkpointed = (x: Tensor) => activationCheckpoint((y) => model.forward(y), x);
    expect(gradientOf(checkpointed, 'cpu')).toEqual(expected);

    model.to('cuda');
    await expectNoLeaks(() => void gradientOf(checkpointed, 'cuda'));

    const both = new ModuleList([new Linear(1, 1), model]);
    await dispatchModel(both, { 0: 'cuda:0', 1: 'cpu' }, { trainable: true });
    expect(model.weight.device.type).toBe('cpu');
    expect(gradientOf((x) => model.forward(x), 'cuda')).toEqual(expected);
  });

  test('the gradient of many pieces takes one copy of each', () => {
    const x = new Parameter(ones([40], { device: 'cuda' }));
    const loss = stack(x.split(1)).sum();
    const before = simulation().stats().launches;
    loss.backward();
    expect(simulation().stats().launches - before).toBeLessThan(45);
  });
});

test('under autocast, cumsum gives float32, and the others keep a half type', () => {
  const x = ones([2, 2], { dtype: 'float16' });
  const results = autocast('float16', () => [x.cumsum(0), x.sum([0]), x.topk(1).values, x.min()]);
  expect(results.map(({ dtype }) => dtype)).toEqual(['float32', 'float32', 'float16', 'float16']);
});
