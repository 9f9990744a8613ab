import {
  autocast,
  BatchNorm2d,
  cat,
  Conv1d,
  Conv2d,
  deviceOf,
  dispatchModel,
  loadModel,
  manualSeed,
  MaxPool2d,
  Parameter,
  randn,
  saveModel,
  Sequential,
  withEmptyWeights,
  zeros,
  type TensorOptions,
} from 'module-device';
import { hostBackend } from '../../src/runtime/backend';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu } from '../support/devices';
import { useFolder } from '../support/files';

const inFolder = useFolder();

function network(options?: TensorOptions) {
  return new Sequential(
    new Conv2d(2, 4, 3, { ...options, padding: 1, bias: false }),
    new BatchNorm2d(4, options),
    new MaxPool2d(2),
    new Conv2d(4, 6, [1, 2], { ...options, groups: 2 }),
  );
}

beforeEach(() => manualSeed(1));

test("the layers have PyTorch's keys, shapes and dtypes", () => {
  const entries = [...network({ dtype: 'float16' }).stateDict()];
  expect(entries.map(([key, value]) => `${key} ${value.dtype}[${value.shape.join()}]`)).toEqual([
    '0.weight float16[4,2,3,3]',
    '1.weight float16[4]',
    '1.bias float16[4]',
    '1.running_mean float16[4]',
    '1.running_var float16[4]',
    '1.num_batches_tracked int64[]',
    '3.weight float16[6,2,1,2]',
    '3.bias float16[6]',
  ]);
});

test('initial values are uniform within one over the root of the size of a filter', () => {
  const layers = new Sequential(new Conv1d(4, 4096, 4), new Conv2d(8, 4096, 2, { groups: 2 }));
  for (const parameter of layers.parameters()) {
    expect(parameter.abs().max().item()).toBeLessThanOrEqual(0.25);
    expectClose([parameter.mean().item(), parameter.abs().mean().item()], [0, 0.125], {
      atol: 0.01,
    });
  }
});

test('empty weights are loaded from a checkpoint', async () => {
  const [saved, x] = [network(), randn([2, 2, 4, 6])];
  saved.forward(x);
  await saveModel(saved, inFolder('model'));
  const loaded = withEmptyWeights(() => network());
  expect(new Set(loaded.parameters().map(({ device }) => device.type))).toEqual(new Set(['meta']));

  await loadModel(loaded, inFolder('model'));
  expect(loaded.stateDict().get('1.num_batches_tracked')?.item()).toBe(1);
  expect(loaded.eval().forward(x).toArray()).toEqual(saved.eval().forward(x).toArray());
});

test('a batch whose windows are unfolded in parts gives what its images give one by one', () => {
  // Each image has 6.3 million elements of windows, so two fit in a part.
  const layer = new Conv1d(1, 1, 2048, { stride: 512 });
  const images = [0, 1, 2].map(() => randn([1, 1, 3 * 2 ** 19]));
  const gradientsAfter = (loss: () => void) => {
    for (const each of [layer.weight, ...images]) Object.assign(each, { grad: undefined });
    loss();
    return [layer.weight, ...images].map(({ grad }) => grad?.clone());
  };
  for (const image of images) image.requiresGrad = true;
  const lacksKernel = jest.spyOn(hostBackend, 'supports').mockReturnValue(false);
  const together = gradientsAfter(() => layer.forward(cat(images, 0)).pow(2).sum().backward());
  lacksKernel.mockRestore();
  const apart = gradientsAfter(() => {
    for (const image of images) layer.forward(image).pow(2).sum().backward();
  });
  together.forEach((gradient, at) => {
    const error = gradient?.sub(apart[at] ?? 0).abs();
    expect(error?.max().item()).toBeLessThan(1e-3);
  });
});

const replaced = (fields: object) => Object.assign(new Conv2d(2, 4, 3), fields);
const IMAGES = [1, 2, 5, 5];

test.each<[RegExp, () => unknown]>([
  [/Conv2d: the number of input channels must be at least 1/, () => new Conv2d(0, 2, 3)],
  [/Conv1d: the number of output channels must be a whole/, () => new Conv1d(2, 1.5, 3)],
  [/Conv2d: the kernel size must be at least 1/, () => new Conv2d(2, 2, [3, 0])],
  [/kernel size must be a number or \[height, width\]/, () => new Conv2d(2, 2, [3] as never)],
  [/Conv1d: the kernel size must be a whole number/, () => new Conv1d(2, 2, [3, 3] as never)],
  [/Conv2d: stride must be at least 1/, () => new Conv2d(2, 2, 3, { stride: 0 })],
  [/Conv1d: padding must be at least 0/, () => new Conv1d(2, 2, 3, { padding: -1 })],
  [/padding must be a number .* 'same'/, () => new Conv2d(2, 2, 3, { padding: 'same' as never })],
  [/Conv2d: dilation must be a whole number/, () => new Conv2d(2, 2, 3, { dilation: 1.5 })],
  [/3 groups cannot share out 6 input and 4 output/, () => new Conv2d(6, 4, 3, { groups: 3 })],
  [/3 groups cannot share out 4 input and 6 output/, () => new Conv1d(4, 6, 3, { groups: 3 })],
  [/unknown option 'paddingMode'/, () => new Conv2d(2, 2, 3, { paddingMode: 'reflect' } as never)],
  [/Conv2d: the options must be an object/, () => new Conv2d(2, 2, 3, 2 as never)],
  [/Conv1d takes at most 4/, () => Reflect.construct(Conv1d, [2, 2, 3, {}, 1]) as unknown],
  [/MaxPool2d: padding 2 is too much for a kernel of 3/, () => new MaxPool2d(3, { padding: 2 })],
  [/MaxPool2d: unknown option 'ceilMode'/, () => new MaxPool2d(3, { ceilMode: true } as never)],
  [/BatchNorm2d: momentum must be from 0 to 1/, () => new BatchNorm2d(2, { momentum: 2 })],
  [/takes 2 channels, but the input has 5/, () => replaced({}).forward(zeros([1, 5, 5, 2]))],
  [/\[batch, channels, height, width\] or/, () => replaced({}).forward(zeros([5, 5]))],
  [/\[batch, channels, length\] or/, () => new Conv1d(2, 2, 3).forward(zeros(IMAGES))],
  [/spans 3×3, but .* is 2×5 with its padding/, () => replaced({}).forward(zeros([2, 2, 5]))],
  [/spans 5, but .* is 4 /, () => new Conv1d(1, 1, 3, { dilation: 2 }).forward(zeros([1, 4]))],
  [/is empty/, () => new MaxPool2d(2, { padding: 1 }).forward(zeros([1, 0, 4]))],
  [/Conv2d: .* float16 and float32/, () => replaced({}).forward(zeros(IMAGES).to('float16'))],
  [
    /not uint8. Cast with to\('float32'\)/,
    () => new Conv2d(1, 1, 1).forward(zeros([1, 2, 2], { dtype: 'uint8' })),
  ],
  [/MaxPool2d takes floating-point/, () => new MaxPool2d(2).forward(zeros(IMAGES).to('int32'))],
  [
    /the weight has the shape \[4, 2\]/,
    () => replaced({ weight: zeros([4, 2]) }).forward(zeros(IMAGES)),
  ],
  [/one entry for each output/, () => replaced({ bias: zeros([3]) }).forward(zeros(IMAGES))],
  [/\[batch, size, height, width\]/, () => new BatchNorm2d(2).forward(zeros([1, 2, 5]))],
  [/BatchNorm2d: .* one value for each/, () => new BatchNorm2d(2).forward(zeros([1, 2, 1, 1]))],
])('bad input is refused: %s', (message, run) => {
  expect(run).toThrow(message);
});

describeEachDevice('convolutional layers', (device) => {
  test('follow autocast, and keep their gradients in float32', () => {
    const [model, x] = [network({ device }), randn([2, 2, 4, 6], { device })];
    const output = autocast('bfloat16', () => model.forward(x));
    const normalized = autocast('bfloat16', () => new BatchNorm2d(6, { device }).forward(output));
    output.sum().backward();
    expect([output.dtype, normalized.dtype]).toEqual(['bfloat16', 'float32']);
    expect(new Set(model.parameters().map(({ grad }) => grad?.dtype))).toEqual(
      new Set(['float32']),
    );
    expectClose(output.to('float32'), model.forward(x), { atol: 0.05 });
  });

  test('take a stride that is larger than any image', () => {
    const x = randn([1, 1, 2, 3], { device });
    const corner = new MaxPool2d(1, { stride: Number.MAX_SAFE_INTEGER }).forward(x);
    expect(corner.item()).toBe(x.cpu().toTypedArray()[0]);
  });
});

describeEachGpu('convolutional layers', (gpu) => {
  test('give the same results and gradients when they are offloaded', async () => {
    const [plain, offloaded] = [network(), network()];
    offloaded.loadStateDict(plain.stateDict());
    for (const parameter of offloaded.parameters()) parameter.requiresGrad = false;
    const map = { 0: 'cpu', 1: gpu, 2: gpu, 3: 'cpu' };
    await dispatchModel(offloaded, map, { trainable: true });
    const images = randn([2, 2, 4, 6]);
    const [expected, actual] = [plain, offloaded].map((model) => {
      const x = new Parameter(images.clone());
      const output = model.forward(x);
      output.pow(2).sum().backward();
      return [output, x.grad ?? zeros([])];
    });
    expect(deviceOf(offloaded.at(0))).toBe(gpu);
    actual.forEach((each, at) => expectClose(each, expected[at], { atol: 1e-4 }));
    offloaded.dispose();
  });
});
