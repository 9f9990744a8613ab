/** The operations of a tensor that treat each element alone. operations.ts has the rest. */
import { checkArity } from '../core/arguments';
import { Differentiable } from './autograd/differentiable';
import { operate } from './operate';
import { clamp } from './ops/clamp';
import { binary, comparison, geluKernel, isFinite, power, unary } from './ops/elementwise';
import type { BinaryName, GeluOptions, UnaryName } from './ops/elementwise';
import type { Comparison } from './ops/kernels';
import { maskedFill } from './ops/masking';
import type { Tensor } from './tensor';

type Operand = Tensor | number;

function runUnary(name: UnaryName, x: Differentiable, args: IArguments): Tensor {
  checkArity(name, args, 0);
  return operate(name, [x], ([view], tape) => unary(name, view, tape));
}

function runBinary(name: BinaryName, a: Differentiable, b: Operand, args: IArguments): Tensor {
  checkArity(name, args, 1);
  return operate(name, [a, b], ([left, right], tape) => binary(name, left, right, tape), 1);
}

function runComparison(name: Comparison, a: Differentiable, b: Operand, args: IArguments): Tensor {
  checkArity(name, args, 1);
  return operate(name, [a, b], ([left, right]) => comparison(name, left, right), 1);
}

/** The elementwise operations of a `Tensor`. Their operands broadcast. */
export abstract class ElementwiseOperations extends Differentiable {
  /** The sum. */
  add(other: Tensor | number): Tensor {
    return runBinary('add', this, other, arguments);
  }

  /** The difference. */
  sub(other: Tensor | number): Tensor {
    return runBinary('sub', this, other, arguments);
  }

  /** The product of each pair of elements. */
  mul(other: Tensor | number): Tensor {
    return runBinary('mul', this, other, arguments);
  }

  /** The quotient. Integers divide as float32. */
  div(other: Tensor | number): Tensor {
    return runBinary('div', this, other, arguments);
  }

  /** The larger of each pair of elements. NaN wins. */
  maximum(other: Tensor | number): Tensor {
    return runBinary('maximum', this, other, arguments);
  }

  /** The smaller of each pair of elements. NaN wins. */
  minimum(other: Tensor | number): Tensor {
    return runBinary('minimum', this, other, arguments);
  }

  /** Each element held between the bounds. Either may be left out, with `undefined` or `null`. */
  clamp(min?: Tensor | number | null, max?: Tensor | number | null): Tensor {
    checkArity('clamp', arguments, 2);
    const [hasMin, hasMax] = [min, max].map((bound) => bound !== undefined && bound !== null);
    return operate(
      'clamp',
      [this, min ?? 0, max ?? 0],
      ([x, low, high], tape) => clamp(x, hasMin ? low : undefined, hasMax ? high : undefined, tape),
      1,
    );
  }

  /** Each element raised to a power. */
  pow(exponent: Tensor | number): Tensor {
    checkArity('pow', arguments, 1);
    return operate('pow', [this, exponent], ([a, b], tape) => power(a, b, tape), 1);
  }

  /** The negative. */
  neg(): Tensor {
    return runUnary('neg', this, arguments);
  }

  /** The absolute value. */
  abs(): Tensor {
    return runUnary('abs', this, arguments);
  }

  /** -1, 0 or 1. The sign of NaN is 0. */
  sign(): Tensor {
    return runUnary('sign', this, arguments);
  }

  /** The largest whole number that is not above each element. */
  floor(): Tensor {
    return runUnary('floor', this, arguments);
  }

  /** The nearest whole number. A half goes to the even one. */
  round(): Tensor {
    return runUnary('round', this, arguments);
  }

  /** The square root. */
  sqrt(): Tensor {
    return runUnary('sqrt', this, arguments);
  }

  /** One over the square root. */
  rsqrt(): Tensor {
    return runUnary('rsqrt', this, arguments);
  }

  /** e to the power of each element. */
  exp(): Tensor {
    return runUnary('exp', this, arguments);
  }

  /** The natural logarithm. */
  log(): Tensor {
    return runUnary('log', this, arguments);
  }

  /** The sine, of radians. */
  sin(): Tensor {
    return runUnary('sin', this, arguments);
  }

  /** The cosine, of radians. */
  cos(): Tensor {
    return runUnary('cos', this, arguments);
  }

  /** The hyperbolic tangent. */
  tanh(): Tensor {
    return runUnary('tanh', this, arguments);
  }

  /** `1 / (1 + exp(-x))`. */
  sigmoid(): Tensor {
    return runUnary('sigmoid', this, arguments);
  }

  /** Each element, or 0 in place of a negative one. */
  relu(): Tensor {
    return runUnary('relu', this, arguments);
  }

  /** `x * sigmoid(x)`. */
  silu(): Tensor {
    return runUnary('silu', this, arguments);
  }

  /** The Gaussian error linear unit. */
  gelu(options?: GeluOptions): Tensor {
    checkArity('gelu', arguments, 1);
    const kernel = geluKernel('gelu', options);
    return operate('gelu', [this], ([x], tape) => unary(kernel, x, tape));
  }

  /** Whether each element is equal to the other, as bool. */
  eq(other: Tensor | number): Tensor {
    return runComparison('eq', this, other, arguments);
  }

  /** Whether each element is different from the other, as bool. */
  ne(other: Tensor | number): Tensor {
    return runComparison('ne', this, other, arguments);
  }

  /** Whether each element is less than the other, as bool. */
  lt(other: Tensor | number): Tensor {
    return runComparison('lt', this, other, arguments);
  }

  /** Whether each element is at most the other, as bool. */
  le(other: Tensor | number): Tensor {
    return runComparison('le', this, other, arguments);
  }

  /** Whether each element is greater than the other, as bool. */
  gt(other: Tensor | number): Tensor {
    return runComparison('gt', this, other, arguments);
  }

  /** Whether each element is at least the other, as bool. */
  ge(other: Tensor | number): Tensor {
    return runComparison('ge', this, other, arguments);
  }

  /** Whether each element is neither NaN nor an infinity, as bool. */
  isFinite(): Tensor {
    checkArity('isFinite', arguments, 0);
    return operate('isFinite', [this], ([x]) => isFinite(x));
  }

  /** A copy with `value` wherever the bool `mask` holds. */
  maskedFill(mask: Tensor, value: Tensor | number): Tensor {
    checkArity('maskedFill', arguments, 2);
    return operate(
      'maskedFill',
      [this, mask, value],
      ([x, holds, fill], tape) => maskedFill(x, holds, fill, tape),
      2,
    );
  }
}
