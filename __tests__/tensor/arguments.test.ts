/** Every argument is honoured or refused. Plain JavaScript can pass what the types forbid. */
import * as md from 'module-device';
import { crossEntropy, Linear, mseLoss, ones, tensor, type Tensor } from 'module-device';
import { ElementwiseOperations } from '../../src/tensor/elementwise-operations';
import { TensorOperations } from '../../src/tensor/operations';

const x = () => tensor([2, 0, 0, 1], { shape: [2, 2] });
const labels = () => tensor([0, 0], { dtype: 'int64' });

type Callable = (...args: unknown[]) => Tensor;
const method = (self: object, name: string) => (Reflect.get(self, name) as Callable).bind(self);
const construct = (name: string, args: unknown[]): unknown =>
  Reflect.construct(Reflect.get(md, name) as Callable, args);

const BINARY = 'add sub mul div pow maximum minimum eq ne lt le gt ge matmul copyFrom'.split(' ');

/** Every argument of the methods that take any. */
function argumentsOf(name: string): unknown[] {
  if (BINARY.includes(name)) return [x()];
  if (['sum', 'mean', 'max', 'argmax', 'min', 'argmin', 'sort'].includes(name)) return [0, {}];
  if (['softmax', 'logSoftmax', 'squeeze', 'unsqueeze'].includes(name)) return [0];
  if (['cumsum', 'tril', 'triu'].includes(name)) return [0];
  const others: Partial<Record<string, unknown[]>> = {
    gelu: [{}],
    maskedFill: [x().gt(0), 1],
    reshape: [[4]],
    expand: [[2, 2]],
    permute: [[1, 0]],
    transpose: [0, 1],
    slice: [0, 0, 2, 1],
    indexSelect: [0, labels()],
    clamp: [0, 1],
    topk: [1, 0, {}],
    multinomial: [1, {}],
    split: [1, 0],
    pad: [[1, 1], 0],
    gather: [0, labels().unsqueeze(0)],
    scatter: [0, labels().unsqueeze(0), 1],
  };
  return others[name] ?? [];
}

const METHODS = [
  ...[ElementwiseOperations, TensorOperations]
    .flatMap(({ prototype }) => Object.getOwnPropertyNames(prototype))
    .filter((name) => name !== 'constructor'),
  ...['cpu', 'toTypedArray', 'toArray', 'detach', 'copyFrom'],
];

afterEach(() => jest.restoreAllMocks());

describe('a surplus argument is refused, and named,', () => {
  test.each(METHODS)('by %s', (name) => {
    const call = (...extra: unknown[]) => method(x(), name)(...argumentsOf(name), ...extra);
    expect(() => call({ dtype: 'float16' })).toThrow(new RegExp(`^${name} takes .*'float16'`));
    expect(() => call(undefined, 2)).toThrow(TypeError);
    expect(() => call(undefined)).not.toThrow();
  });

  test.each<[string, () => unknown[]]>([
    ['cat', () => [[x()], 0]],
    ['stack', () => [[x()], 0]],
    ['where', () => [x().gt(0), 1, 2]],
    ['crossEntropy', () => [x(), labels(), {}]],
    ['mseLoss', () => [x(), x(), {}]],
    ['tensor', () => [[1], {}]],
    ['full', () => [[1], 1, {}]],
    ['arange', () => [0, 4, {}]],
    ['toDevice', () => [x(), 'cpu']],
    ...['empty', 'zeros', 'ones', 'rand', 'randn'].map((name): [string, () => unknown[]] => [
      name,
      () => [[1], {}],
    ]),
  ])('by %s', (name, given) => {
    expect(() => method(md, name)(...given())).not.toThrow();
    expect(() => method(md, name)(...given(), 'cuda')).toThrow(
      new RegExp(`^${name} takes .*'cuda'`),
    );
  });

  test.each([
    ['Linear', [2, 2, {}]],
    ['Embedding', [2, 2, {}]],
    ['LayerNorm', [2, {}]],
    ['BatchNorm1d', [2, {}]],
    ['ReLU', []],
    ['GELU', [{}]],
    ['Dropout', [0.5]],
    ['ModuleList', [[]]],
    ['ModuleDict', [{}]],
  ])('by new %s', (name, given) => {
    expect(() => construct(name, given)).not.toThrow();
    expect(() => construct(name, [...given, { inplace: true }])).toThrow(/takes .*inplace: true/);
  });

  test.each<[string, () => unknown[]]>([
    ['loadModel', () => [new Linear(1, 1), 'no/file', {}]],
    ['saveModel', () => [new Linear(1, 1), 'no/file', {}]],
    ['loadSafetensors', () => ['no/file', {}]],
    ['saveSafetensors', () => [new Map(), 'no/file', {}]],
    ['readCheckpointInfo', () => ['no/file', {}]],
  ])('by %s', async (name, given) => {
    await expect(method(md, name)(...given(), { variant: 'fp16' })).rejects.toThrow(
      new RegExp(`^${name} takes .*'fp16'`),
    );
  });

  test('by item, cuda, toAsync and backward', async () => {
    expect(() => method(ones([1]), 'item')(0)).toThrow('item takes no arguments, but got 0');
    expect(() => method(x(), 'cuda')(0, 'float16')).toThrow(/^cuda takes .*'float16'/);
    await expect(method(x(), 'toAsync')('cpu', {}, 'float16')).rejects.toThrow("'float16'");
    const loss = new md.Parameter(x()).sum();
    expect(() => method(loss, 'backward')(undefined, { retainGraph: true })).toThrow('retainGraph');
  });
});

test('an argument that only spells out the default is accepted', () => {
  expect(method(ones([1]), 'add')(2, { alpha: 1 }).item()).toBe(3);
  expect(() => method(ones([1]), 'add')(2, { alpha: 2 })).toThrow('alpha: 2');
  expect(method(ones([1]), 'cpu')({ non_blocking: true }).item()).toBe(1);
  expect(method(ones([1]), 'copyFrom')(tensor([5]), true).item()).toBe(5);
  expect(method(x(), 'slice')(0, 0, 1, null).toArray()).toEqual([[2, 0]]);
  expect(construct('ReLU', [false])).toBeInstanceOf(md.ReLU);
  expect(construct('Dropout', [0.1, { device: 'cpu' }])).toBeInstanceOf(md.Dropout);
  for (const options of ['mean', null, { ignoreIndex: -100, label_smoothing: 0 }]) {
    expect(method(md, 'crossEntropy')(x(), labels(), options).item()).toBeCloseTo(0.7201, 3);
  }
});

test('the losses honour their reduction, and refuse other options', () => {
  expect(crossEntropy(x(), labels(), { reduction: 'sum' }).item()).toBeCloseTo(1.4402, 3);
  expect(mseLoss(x(), ones([2, 2]), { reduction: 'none' }).toArray()).toEqual([
    [1, 1],
    [1, 0],
  ]);
  const loss = (options: unknown) => () => method(md, 'crossEntropy')(x(), labels(), options);
  expect(loss({ labelSmoothing: 0.1 })).toThrow("unknown option 'labelSmoothing'");
  expect(loss({ ignoreIndex: 0 })).toThrow("unknown option 'ignoreIndex'");
  expect(loss({ reduction: 'max' })).toThrow("not 'max'");
  expect(loss('sum')).toThrow('Pass { reduction }');
  expect(loss(ones([2]))).toThrow('must be an object');
});

test('slice refuses a step that is not a positive whole number', () => {
  expect(() => x().slice(0, 0, 2, 0)).toThrow('the step must be at least 1');
  expect(() => x().slice(0, 0, 2, 1.5)).toThrow('the step must be a whole number');
});

test('map, forEach and reduce may pass their extra arguments', () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  const [one, layer] = [ones([1]), new md.ReLU()];
  const tensors = [ones([1]), tensor([3])];
  expect(tensors.map(one.add.bind(one)).map((sum) => sum.item())).toEqual([2, 4]);
  expect(tensors.reduce(mseLoss).item()).toBe(4);
  expect([0, 1].map(method(x(), 'softmax'))).toHaveLength(2);
  new Set(tensors).forEach(one.copyFrom.bind(one));
  new Map([['key', one]]).forEach(layer.forward.bind(layer));
  expect(tensors.map(layer.forward.bind(layer))).toHaveLength(2);
  expect(Array.from(tensors, layer.forward.bind(layer))).toHaveLength(2);
  expect(one.item()).toBe(3);
  expect(warn).not.toHaveBeenCalled();
});

test("a layer's forward warns once of a second input, and gives its result", () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  const layer = new Linear(2, 3);
  for (let call = 0; call < 2; call++) {
    expect(method(layer, 'forward')(x(), { mask: true }).shape).toEqual([2, 3]);
  }
  expect(warn.mock.calls).toEqual([
    [
      expect.stringMatching(/^Linear.forward .*mask: true/),
      expect.objectContaining({ code: 'MODULE_DEVICE_IGNORED_ARGUMENT' }),
    ],
  ]);
});

test('a subclass may hand on arguments of its own, with one warning', () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  class Gate extends md.ReLU {}
  for (let call = 0; call < 2; call++) {
    const gate = Reflect.construct(Gate, [{ hidden: 3 }]) as Gate;
    expect(gate.forward(tensor([-1, 2])).toArray()).toEqual([0, 2]);
  }
  expect(warn.mock.calls).toEqual([
    [expect.stringMatching(/hidden: 3.*Give Gate a constructor/), expect.anything()],
  ]);
});

test("BatchNorm1d warns that a momentum of null is not PyTorch's cumulative average", () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  expect(construct('BatchNorm1d', [2, { momentum: null }])).toHaveProperty('momentum', 0.1);
  expect(warn.mock.calls).toEqual([[expect.stringMatching('momentum null'), expect.anything()]]);
});
