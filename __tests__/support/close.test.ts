import { expectClose } from './close';

test.each([
  [[NaN], [1]],
  [[1], [NaN]],
  [[Infinity], [-Infinity]],
  [[1e308], [Infinity]],
  [[1.001], [1]],
  [[1], [1, 1]],
])('expectClose refuses %p in place of %p', (actual, expected) => {
  expect(() => expectClose(actual, expected)).toThrow();
});

test('expectClose accepts rounding, and NaN only where it is expected', () => {
  expectClose([1.000001, NaN, -Infinity], [1, NaN, -Infinity]);
});
