/**
 * The elementwise operations. Each entry is named after its row in addon/kernels/elementwise.h, and
 * gives the dtypes that it takes and its gradients.
 */
import { checkOptions, show } from '../../core/checks';
import { isFloat, type DType } from '../../core/dtype';
import type { BinaryKernel } from '../../core/kernel-table';
import { View } from '../../runtime/view';
import type { Tape } from '../autograd/graph';
import { combineFused, launchFused } from './composites';
import {
  cast,
  choose,
  combine,
  compare,
  div,
  filled,
  map,
  mul,
  sub,
  zeroWhere,
  type Comparison,
  type Value,
} from './kernels';
import { checkComputes, checkFloats, checkNumbers, checkOperandFits, promote } from './promotion';

/** From the dtype of the operands to the one to compute in. It throws if there is none. */
type Domain = (operation: string, dtype: DType) => DType;

const asFloats: Domain = (operation, dtype) =>
  isFloat(checkComputes(operation, dtype)) ? dtype : 'float32';

interface Unary {
  readonly domain: Domain;
  /** Whether integers are their own results, and so have no kernel. */
  readonly keepsIntegers?: boolean;
  /** Which value `gradient` gets as its second argument. */
  readonly reads?: 'input' | 'result';
  readonly gradient: (gradient: View, value: View) => View;
}

interface Binary {
  readonly domain: Domain;
  /** In place of the row of the same name. */
  readonly compute?: (a: View, b: Value) => View;
  readonly differentiate: (tape: Tape, a: View, b: Value, result: View) => void;
}

const neg = (x: View) => map('neg', x);
const zeros = (like: View) => filled(like, like.shape, 0);
const times = (factor: Value) => (gradient: View) => mul(gradient, factor);
const over = (divisor: Value) => (gradient: View) => div(gradient, divisor);

/** A gradient that one kernel computes from two views of the same shape. */
function fused(kernel: BinaryKernel): Unary['gradient'] {
  return (gradient, value) => combineFused(kernel, gradient, value);
}

const UNARY = {
  neg: { domain: checkNumbers, gradient: neg },
  abs: { domain: checkNumbers, reads: 'input', gradient: (g, x) => mul(g, map('sign', x)) },
  sign: { domain: checkComputes, gradient: zeros },
  floor: { domain: checkNumbers, keepsIntegers: true, gradient: zeros },
  round: { domain: checkNumbers, keepsIntegers: true, gradient: zeros },
  sqrt: { domain: asFloats, reads: 'result', gradient: (g, y) => div(g, mul(y, 2)) },
  rsqrt: {
    domain: asFloats,
    reads: 'result',
    gradient: (g, y) => mul(mul(g, -0.5), combine('pow', y, 3)),
  },
  exp: { domain: asFloats, reads: 'result', gradient: mul },
  log: { domain: asFloats, reads: 'input', gradient: div },
  sin: { domain: asFloats, reads: 'input', gradient: (g, x) => mul(g, map('cos', x)) },
  cos: { domain: asFloats, reads: 'input', gradient: (g, x) => mul(g, neg(map('sin', x))) },
  tanh: { domain: asFloats, reads: 'result', gradient: fused('tanhBackward') },
  sigmoid: { domain: asFloats, reads: 'result', gradient: fused('sigmoidBackward') },
  relu: { domain: checkNumbers, reads: 'result', gradient: fused('reluBackward') },
  gelu: { domain: checkFloats, reads: 'input', gradient: fused('geluBackward') },
  geluTanh: {
    domain: (_, dtype) => checkFloats('gelu', dtype),
    reads: 'input',
    gradient: fused('geluTanhBackward'),
  },
  silu: { domain: checkFloats, reads: 'input', gradient: fused('siluBackward') },
} satisfies Record<string, Unary>;

const BINARY = {
  add: {
    domain: checkComputes,
    differentiate(tape) {
      tape.define(0, [], (g) => g);
      tape.define(1, [], (g) => g);
    },
  },
  sub: {
    domain: checkNumbers,
    differentiate(tape) {
      tape.define(0, [], (g) => g);
      tape.define(1, [], neg);
    },
  },
  mul: {
    domain: checkComputes,
    differentiate(tape, a, b) {
      tape.define(0, [b], times(b));
      tape.define(1, [a], times(a));
    },
  },
  div: {
    domain: asFloats,
    differentiate(tape, a, b) {
      tape.define(0, [b], over(b));
      tape.define(1, [a, b], (g) => mul(neg(g), div(div(a, b), b)));
    },
  },
  pow: { domain: checkNumbers, compute: computePower, differentiate: differentiatePower },
  maximum: { domain: checkComputes, differentiate: differentiateExtremum('lt', 'gt') },
  minimum: { domain: checkComputes, differentiate: differentiateExtremum('gt', 'lt') },
} satisfies Record<string, Binary>;

export type UnaryName = keyof typeof UNARY;
export type BinaryName = keyof typeof BINARY;

/** As in PyTorch, square roots take the faster kernels, which differ at minus infinity. */
function computePower(base: View, exponent: Value): View {
  if (exponent === 0.5) return map('sqrt', base);
  return exponent === -0.5 ? map('rsqrt', base) : combine('pow', base, exponent);
}

/** The formulas give NaN at a base of 0, where PyTorch defines some of these gradients as 0. */
function differentiatePower(tape: Tape, base: View, exponent: Value, result: View): void {
  if (typeof exponent === 'number') {
    tape.define(0, [base], (g) =>
      exponent === 0
        ? zeros(g)
        : mul(g, mul(exponent === 2 ? base : computePower(base, exponent - 1), exponent)),
    );
    return;
  }
  tape.define(0, [base, exponent], (g) => {
    const derivative = mul(exponent, combine('pow', base, sub(exponent, 1)));
    return zeroWhere(compare('eq', exponent, 0), mul(g, derivative));
  });
  tape.define(1, [base, exponent, result], (g) => {
    const isFlat = mul(compare('eq', base, 0), compare('ge', exponent, 0));
    return mul(g, zeroWhere(isFlat, mul(result, map('log', base))));
  });
}

/** The operand that loses its comparison gets nothing, and equal ones share the gradient. */
function differentiateExtremum(aLoses: Comparison, bLoses: Comparison): Binary['differentiate'] {
  return (tape, a, b) => {
    const share = (loses: Comparison) => (g: View) => {
      const halved = choose(g.dtype, compare('eq', a, b), mul(g, 0.5), g);
      return zeroWhere(compare(loses, a, b), halved);
    };
    tape.define(0, [a, b], share(aLoses));
    tape.define(1, [a, b], share(bLoses));
  };
}

export function unary(name: UnaryName, input: View, tape?: Tape): View {
  const { domain, keepsIntegers, reads, gradient }: Unary = UNARY[name];
  const x = cast(input, domain(name, input.dtype));
  const result = View.allocate(x.backend, x.dtype, x.shape);
  launchFused(keepsIntegers && !isFloat(x.dtype) ? 'copy' : name, [result, x]);
  if (tape) {
    const saved = reads ? [reads === 'result' ? result : x] : [];
    tape.define(0, saved, (g) => gradient(g, saved[0]));
  }
  return result;
}

/** The options of `gelu` and `GELU`. */
export interface GeluOptions {
  /** `'tanh'` is the approximation that GPT-2 uses. */
  approximate?: 'none' | 'tanh';
}

export function geluKernel(caller: string, options: GeluOptions | undefined): UnaryName {
  checkOptions(caller, options, ['approximate']);
  const approximate: unknown = options?.approximate ?? 'none';
  if (approximate === 'none') return 'gelu';
  if (approximate === 'tanh') return 'geluTanh';
  throw new TypeError(`${caller}: approximate must be 'none' or 'tanh', not ${show(approximate)}.`);
}

export function binary(name: BinaryName, left: View, right: Value, tape?: Tape): View {
  const entry: Binary = BINARY[name];
  const dtype = entry.domain(name, promote(name, left, right));
  checkOperandFits(name, right, dtype);
  const a = cast(left, dtype);
  const b = cast(right, dtype);
  const result = entry.compute ? entry.compute(a, b) : combine(name, a, b);
  if (tape) entry.differentiate(tape, a, b, result);
  return result;
}

export function power(base: View, exponent: Value, tape?: Tape): View {
  if (typeof exponent === 'number' && exponent < 0 && !isFloat(promote('pow', base, exponent))) {
    throw new RangeError(
      `pow: ${base.dtype} cannot hold the power ${exponent}. Cast with to('float32') first.`,
    );
  }
  return binary('pow', base, exponent, tape);
}

/** Widens an integer dtype until it holds a number, so that any number can be compared with. */
function dtypeHolding(value: Value, dtype: DType): DType {
  if (typeof value !== 'number' || isFloat(dtype) || Math.abs(value) < 2 ** 31) return dtype;
  return Math.abs(value) < 2 ** 63 ? 'int64' : 'float32';
}

export function comparison(name: Comparison, left: View, right: Value): View {
  const dtype = dtypeHolding(right, promote(name, left, right));
  // A kernel keeps a number in float32, but a half-precision 0.1 should equal 0.1.
  const needsRounding = typeof right === 'number' && (dtype === 'float16' || dtype === 'bfloat16');
  const b = needsRounding ? filled(left, [], right, dtype) : cast(right, dtype);
  return compare(name, cast(left, dtype), b);
}

export function isFinite(x: View): View {
  if (!isFloat(checkComputes('isFinite', x.dtype))) return filled(x, x.shape, 1, 'bool');
  return compare('lt', map('abs', x), Infinity);
}
