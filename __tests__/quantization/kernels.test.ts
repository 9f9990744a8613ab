/** The packed kernels, against the bytes of Python's `gguf` and against float products. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { arange, autocast, device, Embedding, Linear, manualSeed, Parameter } from 'module-device';
import { QuantizedEmbedding, QuantizedLinear, quantizeModel, randn } from 'module-device';
import { setNumThreads, tensor, tensorFromBytes, zeros, cat } from 'module-device';
import type { Device, QuantizationFormat, Tensor } from 'module-device';
import { addon } from '../../src/native/addon';
import { backendFor } from '../../src/runtime/devices';
import { expectClose, flatten } from '../support/close';
import { describeEachDevice } from '../support/devices';
import {
  describeEachGpuKernels,
  FLOATS,
  run,
  TOLERANCE,
  type Case,
  type Spec,
} from '../support/kernels';
import { BLOCK_BYTES, FORMATS, unpack } from './models';

type Fixture = Record<QuantizationFormat, { packed: string; unpacked: string }> & {
  name: string;
  values: string;
};

const FIXTURES = JSON.parse(
  readFileSync(join(__dirname, '../fixtures/quantization.json'), 'utf8'),
) as Fixture[];

const CPU = device('cpu');
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString('hex');

function blocksFrom(base64: string): Tensor {
  const bytes = Buffer.from(base64, 'base64');
  return tensorFromBytes(bytes, { dtype: 'float32', shape: [bytes.length / 128, 32] });
}

function tableOf(values: Tensor, format: QuantizationFormat): Embedding {
  const table = new Embedding(values.shape[0], values.shape[1]);
  table.weight = new Parameter(values);
  return quantizeModel(table, { format });
}

/** The error is relative to the largest result, since a sum's terms may cancel. */
function expectProduct(layer: QuantizedLinear, x: Tensor): void {
  const product = x.cpu().to('float32').matmul(unpack(layer.weight, layer.format).transpose(0, 1));
  const expected = layer.bias ? product.add(layer.bias.cpu().to('float32')) : product;
  const actual = layer.forward(x);
  const atol = 1e-4 * expected.abs().max().item();
  expect(actual.dtype).toBe(x.dtype);
  expectClose(actual.to('float32'), expected, { atol, rtol: TOLERANCE[x.dtype as 'float32'] });
}

function testProducts(target: Device, sizes: number[][]): void {
  test.each(FORMATS)('a product with %s weights is that with their values', (format) => {
    manualSeed(1);
    for (const [index, [rows, inputs, outputs]] of sizes.entries()) {
      const options = { device: target, dtype: FLOATS[index % 3] };
      const layer = new QuantizedLinear(inputs, outputs, {
        ...options,
        format,
        bias: index % 2 > 0,
      });
      expectProduct(layer, randn([rows, inputs], options));
    }
  });
}

afterEach(() => jest.restoreAllMocks());

describeEachDevice('packing', (target) => {
  describe.each(FORMATS)('as %s', (format) => {
    test.each(FIXTURES)("gives gguf's bytes and values for $name", (fixture) => {
      const values = blocksFrom(fixture.values);
      const table = tableOf(values.to(target), format);
      expect(hex(table.weight.toBytes())).toBe(hex(Buffer.from(fixture[format].packed, 'base64')));

      const rows = table.forward(arange(0, values.shape[0], { dtype: 'int32', device: target }));
      expectClose(rows, blocksFrom(fixture[format].unpacked), { atol: 0, rtol: 0 });
    });

    test.each(['float16', 'bfloat16', 'float64'] as const)(
      'takes %s, with any strides',
      (dtype) => {
        const values = randn([64, 3]).to(dtype).to(target).transpose(0, 1);
        const expected = tableOf(values.cpu().to('float32').contiguous(), format).weight.toBytes();
        expect(hex(tableOf(values, format).weight.toBytes())).toBe(hex(expected));
      },
    );
  });

  test('is done by the CPU for a device that lacks the kernels', () => {
    const values = randn([3, 64]);
    const expected = hex(tableOf(values, 'q4_0').weight.toBytes());
    jest.spyOn(backendFor(target), 'supports').mockReturnValue(false);
    const { weight } = tableOf(values.to(target), 'q4_0');
    expect([weight.device, hex(weight.toBytes())]).toEqual([target, expected]);
    const layer = new QuantizedLinear(64, 5, { format: 'q4_0', device: target });
    expectProduct(layer, randn([2, 64], { device: target }));
  });
});

describeEachDevice('a quantised layer', (target) => {
  const on = { device: target };
  testProducts(target, [
    [1, 160, 9],
    [2, 32, 3],
    [5, 64, 7],
    [9, 64, 5],
  ]);

  test.each(FORMATS)('in %s passes gradients to its input and its bias', (format) => {
    const layer = new QuantizedLinear(64, 5, { format, ...on });
    const x = new Parameter(randn([2, 3, 64], on));
    const gradient = randn([2, 3, 5], on);
    layer.forward(x).backward(gradient);
    expectClose(x.grad as Tensor, gradient.cpu().matmul(unpack(layer.weight, format)));
    expectClose(layer.bias?.grad as Tensor, gradient.sum(0).sum(0));
    expect([layer.weight.requiresGrad, layer.weight.grad]).toEqual([false, undefined]);
    expect(() => (layer.weight.requiresGrad = true)).toThrow('quantised weight, leave it frozen');
  });

  test('takes a vector, a strided input, no rows, and a weight at an odd address', () => {
    const layer = new QuantizedLinear(32, 3, { format: 'q8_0', ...on });
    const shifted = cat([
      zeros([1], { dtype: 'int32' }),
      layer.weight.cpu().to('int32').reshape([-1]),
    ]);
    layer.weight = new Parameter(shifted.to('uint8').to(target).slice(0, 1, 103).reshape([3, 34]));
    expectProduct(layer, randn([32], on));
    expectProduct(layer, randn([32, 2], on).transpose(0, 1));
    expect(layer.forward(zeros([2, 0, 32], on)).shape).toEqual([2, 0, 3]);
  });

  test('follows autocast, and looks rows up in its own dtype', () => {
    const layer = new QuantizedLinear(32, 3, { format: 'q4_0', ...on });
    expect(autocast('bfloat16', () => layer.forward(randn([1, 32], on))).dtype).toBe('bfloat16');
    const table = new QuantizedEmbedding(4, 64, { format: 'q4_0', dtype: 'float16', ...on });
    const rows = table.forward(tensor([[3], [1]], { dtype: 'int32', ...on }));
    expect([rows.dtype, rows.shape]).toEqual(['float16', [2, 1, 64]]);
    const wanted = unpack(table.weight, 'q4_0').indexSelect(0, tensor([3, 1], { dtype: 'int32' }));
    expect(flatten(rows)).toEqual(flatten(wanted.to('float16')));
    const outside = tensor([4], { dtype: 'int64', ...on });
    expect(() => table.forward(outside).toArray()).toThrow(RangeError);
  });
});

describeEachGpuKernels('packed products across tiles', (gpu) => {
  testProducts(gpu, [
    [66, 64, 67],
    [8, 288, 11],
    [10, 32, 130],
  ]);
});

describe.each(addon().instructionSets())('With the %s instruction set', (name) => {
  const threads = addon().threadCount();
  beforeEach(() => {
    addon().useInstructionSet(name);
    setNumThreads(3);
  });
  afterAll(() => {
    addon().useInstructionSet(addon().instructionSets()[0]);
    setNumThreads(threads);
  });

  testProducts(CPU, [
    [1, 576, 101],
    [3, 32, 1031],
    [2, 96, 1],
    [4, 1056, 33],
    [131, 64, 17],
    [7, 32, 70],
    [515, 32, 3],
  ]);

  test.each([1, 5])('%i rows keep small inputs beside huge ones, and show a NaN', (rows) => {
    const layer = new QuantizedLinear(64, 1, { format: 'q8_0', bias: false });
    // The first block is all zeros, and the second has a scale of 1 and every code at -128.
    const bytes = Buffer.concat([Buffer.alloc(34), Buffer.of(0, 0x3c), Buffer.alloc(32, 128)]);
    layer.weight = new Parameter(tensorFromBytes(bytes, { dtype: 'uint8', shape: [1, 68] }));
    const resultFor = (first: number) => {
      const row = [...Array<number>(32).fill(first), ...Array<number>(32).fill(-1e-9)];
      return layer.forward(tensor(Array<number[]>(rows).fill(row)));
    };
    expectClose(resultFor(1e30), Array<number>(rows).fill(4096e-9), { atol: 0 });
    expect(flatten(resultFor(NaN))).toEqual(Array<number>(rows).fill(NaN));
  });

  test('the result does not depend on the number of threads', () => {
    const layer = new QuantizedLinear(256, 300, { format: 'q4_0' });
    const inputs = [randn([1, 256]), randn([70, 256])];
    const results = () => inputs.map((x) => hex(layer.forward(x).toBytes()));
    const shared = results();
    setNumThreads(1);
    expect(results()).toEqual(shared);
  });
});

test("a large weight's gradient is summed over its parts", () => {
  const layer = new Linear(4096, 1030, { bias: false });
  const table = quantizeModel(layer, { format: 'q8_0' });
  const rows = new QuantizedEmbedding(1, 4096, { format: 'q8_0' });
  rows.weight = table.weight;
  const x = new Parameter(zeros([1, 4096]));
  const gradient = randn([1, 1030]);
  layer.forward(x).backward(gradient);
  expectClose(x.grad as Tensor, gradient.matmul(rows.forward(arange(0, 1030, { dtype: 'int32' }))));
});

test('on meta, only shapes are worked out', () => {
  const layer = new QuantizedLinear(64, 3, { format: 'q4_0', device: 'meta' });
  expect(layer.weight.shape).toEqual([3, 2 * BLOCK_BYTES.q4_0]);
  expect(layer.forward(zeros([7, 64], { device: 'meta' })).shape).toEqual([7, 3]);
});

test('a wrong size, dtype or format is a clear error', () => {
  const layer = new QuantizedLinear(64, 3, { format: 'q4_0' });
  expect(() => layer.forward(zeros([2, 36]))).toThrow(/\[2, 36\] and \[3, 64\]/);
  expect(() => layer.forward(zeros([64], { dtype: 'int32' }))).toThrow('floating-point');
  expect(() => layer.forward(zeros([64], { dtype: 'float16' }))).toThrow('one dtype');
  layer.weight = new Parameter(zeros([3, 68], { dtype: 'uint8' }));
  expect(() => layer.forward(zeros([64]))).toThrow('uint8[3, 68], which is not in q4_0');
  expect(() => new QuantizedLinear(40, 3, { format: 'q4_0' })).toThrow('a multiple of 32, not 40');
  expect(() => new QuantizedEmbedding(3, 32, undefined as never)).toThrow("Use 'q8_0' or 'q4_0'");
});

describe('a launch with a packed operand is refused where', () => {
  const floats = (...shape: number[]): Spec => ({ dtype: 'float32', shape });
  const bytes = (...shape: number[]): Spec => ({ dtype: 'uint8', shape });

  test.each<[string, string, Case['operands'], number]>([
    ['quantize', 'in has the wrong shape', [bytes(2, 34), floats(2, 64)], 8],
    ['quantize', 'in has the wrong shape', [bytes(2, 34), floats(2, 34)], 8],
    ['quantize', 'out must have whole blocks', [bytes(2, 18), floats(2, 32)], 8],
    ['dequantize', 'in has the wrong shape', [floats(1, 544), bytes(1, 306)], 8],
    ['dequantize', 'in must have codes of 4 or 8 bits', [floats(1, 32), bytes(1, 10)], 2],
    ['dequantize', 'in is at an odd address', [floats(1, 32), { ...bytes(1, 18), offset: 1 }], 4],
    ['dequantize', 'in has the wrong shape', [floats(1, 32), bytes()], 4],
    ['dequantize', 'in has the wrong dtype', [floats(1, 32), floats(1, 18)], 4],
    [
      'quantizedMatmul',
      'weight has the wrong shape',
      [floats(1, 2), floats(1, 64), bytes(2, 18)],
      4,
    ],
  ])('%s finds that %s', (...[kernel, fault, operands, bits]) => {
    expect(() => run({ kernel, operands, scalars: [bits] }, CPU)).toThrow(fault);
  });
});
