/** Compares numbers within a tolerance. NaN and the infinities match only themselves. */
import { Tensor } from 'module-device';

type Numbers = Tensor | number | ArrayLike<number> | readonly unknown[];

/** Two numbers match if they differ by at most `atol + rtol * |expected|`. */
export interface Tolerance {
  atol?: number;
  rtol?: number;
}

/** The elements of a tensor on any device, or of nested arrays, in row-major order. */
export function flatten(values: Numbers): number[] {
  const plain = values instanceof Tensor ? values.toArray() : values;
  if (typeof plain === 'number') return [plain];
  return Array.from(plain as ArrayLike<unknown>).flat(Infinity) as number[];
}

/** Two tensors must also have the same shape. */
export function expectClose(
  actual: Numbers,
  expected: Numbers,
  { atol = 1e-5, rtol = 1e-5 }: Tolerance = {},
): void {
  if (actual instanceof Tensor && expected instanceof Tensor) {
    expect(actual.shape).toEqual(expected.shape);
  }
  const got = flatten(actual);
  const wanted = flatten(expected);
  expect(got.length).toBe(wanted.length);

  const matches = (index: number) =>
    Number.isFinite(wanted[index])
      ? Math.abs(got[index] - wanted[index]) <= atol + rtol * Math.abs(wanted[index])
      : Object.is(got[index], wanted[index]);
  const firstMismatches = [...wanted.keys()]
    .filter((index) => !matches(index))
    .slice(0, 5)
    .map((index) => `element ${index} is ${got[index]}, not ${wanted[index]}`);
  expect(firstMismatches).toEqual([]);
}
