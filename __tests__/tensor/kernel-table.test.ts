/** The table of kernels, what follows from it, and the composites that stand in for fused ones. */
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { AdamW, device, LayerNorm, manualSeed, randn, type AnyDType } from 'module-device';
import { addon } from '../../src/native/addon';
import { hostBackend } from '../../src/runtime/backend';
import { backendFor } from '../../src/runtime/devices';
import * as launching from '../../src/runtime/launch';
import { FUSED_KERNELS } from '../../src/tensor/ops/composites';
import { expectClose } from '../support/close';
import { describeEachDevice, useSimulation } from '../support/devices';
import { expectSameResults, FLOATS, fraction, run, TOLERANCE } from '../support/kernels';
import type { Case, Spec } from '../support/kernels';

const ROOT = join(__dirname, '../..');
const CPU = device('cpu');

afterEach(() => jest.restoreAllMocks());

test("the generated types are current, and name each of the addon's kernels", () => {
  execFileSync(process.execPath, [join(ROOT, 'scripts/generate-kernel-table.js'), '--check']);
  const types = readFileSync(join(ROOT, 'src/core/kernel-table.ts'), 'utf8');
  const names = [...types.matchAll(/^ {2}(?:\| '(\w+)'|(\w+): )/gm)].map(
    (match) => match[1] || match[2],
  );
  expect(new Set(names)).toEqual(new Set(addon().kernelNames));
});

describe('a back end', () => {
  useSimulation();

  test.each(['cpu', 'cuda'])('on %s reports its kernels and their dtypes', (name) => {
    const backend = backendFor(device(name));
    const lacking = FUSED_KERNELS.filter((kernel) => !backend.supports(kernel, 'bfloat16'));
    expect(lacking).toEqual(name === 'cuda' ? ['convolve'] : []);
    expect(backend.supports('matmul', 'int64')).toBe(true);
    expect(backend.supports('copy', 'float8_e5m2')).toBe(true);
    expect(backend.supports('softmax', 'int32')).toBe(false);
    expect(backend.supports('add', 'uint16')).toBe(false);
  });
});

describe('a launch is held to its row:', () => {
  const floats = (...shape: number[]): Spec => ({ dtype: 'float32', shape });
  const as = (dtype: AnyDType, ...shape: number[]): Spec => ({ dtype, shape });
  const one = { dtype: 'float32', value: 1 } as const;

  test.each<[string, string, Case['operands'], number[]?]>([
    ['softmax', 'does not take this dtype', [as('int32', 2, 3), as('int32', 2, 3)]],
    ['softmax', 'in has the wrong dtype', [floats(2, 3), as('float16', 2, 3)]],
    ['softmax', 'in has the wrong shape', [floats(2, 3), floats(3, 2)]],
    ['softmax', 'out has the wrong shape', [floats(1, 2, 3), floats(1, 2, 3)]],
    ['softmax', 'in must be contiguous', [floats(2, 3), { ...floats(2, 3), strides: [1, 2] }]],
    ['softmax', 'in must be a tensor', [floats(2, 3), one]],
    ['softmax', 'in is missing', [floats(2, 3)]],
    ['softmax', 'too many operands', [floats(2, 3), floats(2, 3), floats(3)]],
    ['neg', 'too many operands', Array<Spec>(8).fill(floats(1, 1, 1, 1, 1, 1, 1, 1))],
    ['neg', 'out is written, but repeats', [{ ...floats(2), strides: [0] }, floats(2)]],
    ['add', 'b has the wrong shape', [floats(2), floats(2), floats(1, 2)]],
    ['lt', 'out has the wrong dtype', [floats(2), floats(2), one]],
    ['max', 'in has the wrong shape', [floats(1, 1), floats(1, 0, 1)]],
    ['sum', 'out has the wrong dtype', [as('int32', 1, 1), as('int32', 1, 2, 1)]],
    ['matmul', 'b has the wrong shape', [floats(2, 1, 1), floats(2, 1, 3), floats(1, 3, 1)]],
    ['matmul', 'b has the wrong shape', [floats(1, 1), floats(1, 3), floats(4, 1)]],
    ['matmul', 'out has the wrong shape', [floats(1), floats(1), floats(1)]],
    ['rotary', 'cos has the wrong shape', [floats(1, 3), floats(1, 3), floats(1, 1)]],
    ['rotary', 'cos has the wrong dtype', [floats(1, 2), floats(1, 2), as('bool', 1, 1)]],
    ['gather', 'index has the wrong dtype', [floats(1, 1, 1), floats(1, 1, 1), floats(1, 1)]],
    ['sgd', 'velocity has the wrong dtype', Array<Spec>(3).fill(as('float16', 2)), [1, 1, 1]],
    ['uniform', 'draw must be whole', [floats(2)], [1, 0.5]],
  ])('%s, where %s', (...[kernel, fault, operands, scalars]) => {
    jest.spyOn(hostBackend, 'supports').mockReturnValue(true);
    expect(() => run({ kernel, operands, scalars }, CPU)).toThrow(fault);
  });
});

const SPECIALS = [0, -0, 1, -1, 30, -30, 1e-6, Infinity, -Infinity, NaN];

function casesOf(kernel: string, dtype: (typeof FLOATS)[number]): Omit<Case, 'kernel'>[] {
  const line = { dtype, shape: [37], value: fraction };
  const gradient = { dtype, shape: [37] };
  const state: Spec = { dtype: 'float32', shape: [37], value: (at) => at / 100 };
  const rows = {
    dtype,
    shape: [3, 37],
    value: (at: number) => (at === 5 ? -Infinity : fraction(at)),
  };
  const special = { ...line, value: (at: number) => SPECIALS.at(at) ?? fraction(at) };
  switch (kernel) {
    case 'softmax':
    case 'logSoftmax':
      return [{ operands: [rows, rows] }];
    case 'layerNorm':
      return [{ operands: [rows, rows, line, gradient], scalars: [0.1] }];
    case 'rmsNorm':
      return [{ operands: [rows, rows, line], scalars: [0.1] }];
    case 'rotary': {
      const [pairs, table] = [
        [2, 3, 10],
        [3, 5],
      ].map((shape) => ({ ...gradient, shape }));
      return [0, 1].map((mode) => ({ operands: [pairs, pairs, table, table], scalars: [mode] }));
    }
    case 'attention':
      return [1, 9].map((queries) => {
        const query = { ...line, shape: [1, 2, 2, queries, 5] };
        const key = { ...line, shape: [1, 2, 11, 5] };
        const out = { ...query, strides: [0, 1, 2, 4, 4 * queries] };
        const bias = { ...line, shape: [1, 2, 2, queries, 11] };
        const mask: Spec = { dtype: 'bool', shape: bias.shape };
        return { operands: [out, query, key, key, mask, bias], scalars: [0.1, 1] };
      });
    case 'convolve': {
      const [out, weight, windows] = [
        [2, 2, 3, 2, 9],
        [2, 3, 2, 1, 2],
        [2, 2, 2, 1, 2, 2, 9],
      ].map((shape) => ({ ...gradient, shape }));
      return [{ operands: [out, weight, windows] }];
    }
    case 'quantizedMatmul': {
      // Inputs of -1, 0 and 1 lose nothing when they are rounded. Every scale is near 0.01.
      const a = { dtype, shape: [3, 32], value: (at: number) => Math.sign(fraction(at)) };
      const value = (at: number) => (at % 18 === 1 ? 0x21 : (at * 37) % 256);
      const weight: Spec = { dtype: 'uint8', shape: [37, 18], value };
      return [{ operands: [rows, a, weight, line], scalars: [4] }];
    }
    case 'swiglu':
      return [{ operands: [line, special, gradient] }];
    case 'sgd':
      return [
        { operands: [special, gradient, undefined], scalars: [0.1, 0, 0] },
        { operands: [line, gradient, state], scalars: [0.1, 0.9, 0.01] },
      ];
    case 'adamW':
      return [
        { operands: [line, gradient, state, state], scalars: [0.1, 0.9, 0.99, 0.01, 0.1, 3] },
      ];
    default:
      return [
        { operands: kernel.endsWith('Backward') ? [line, gradient, special] : [line, special] },
      ];
  }
}

describeEachDevice('a fused kernel', (target) => {
  /** Makes the back end lack every fused kernel, and gives the kernels that are launched instead. */
  function withoutFusedKernels(): () => string[] {
    jest.spyOn(backendFor(target), 'supports').mockReturnValue(false);
    const spy = jest.spyOn(launching, 'launch');
    return () => spy.mock.calls.map(([kernel]) => kernel);
  }

  test.each(FUSED_KERNELS)('%s agrees with its composite', (kernel) => {
    const cases = FLOATS.flatMap((dtype) =>
      casesOf(kernel, dtype).map((each) => ({ ...each, kernel, tolerance: 2 * TOLERANCE[dtype] })),
    );
    const fused = cases.map((each) => run(each, target));
    const launched = withoutFusedKernels();
    cases.forEach((each, at) => expectSameResults(each, fused[at], run(each, target)));
    expect(FUSED_KERNELS.filter((name) => launched().includes(name))).toEqual([]);
  });

  test('is replaced in a training step, where the back end lacks it', () => {
    const train = () => {
      manualSeed(1);
      const norm = new LayerNorm(8, { device: target });
      const optimizer = new AdamW(norm.parameters(), { lr: 0.1 });
      const hidden = norm
        .forward(randn([4, 8], { device: target }))
        .gelu()
        .silu()
        .tanh();
      hidden.softmax().add(hidden.relu().sigmoid()).logSoftmax().slice(1, 0, 1).sum().backward();
      optimizer.step();
      return [norm.weight, norm.weight.grad].flatMap((each) => each?.toArray() as number[]);
    };
    const fused = train();
    const launched = withoutFusedKernels();
    expectClose(train(), fused, { rtol: 1e-4, atol: 1e-5 });
    expect(launched()).toContain('exp');
    expect(FUSED_KERNELS.filter((name) => launched().includes(name))).toEqual([]);
  });
});
