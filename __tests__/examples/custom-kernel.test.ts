import { runExample } from '../support/programs';

test('the fused operation agrees with the built-in ones', () => {
  const output = runExample('custom-kernel');
  expect(output).toContain('float32[8, 1000], cuda:0');
  expect(Number(/from the CPU: (\S+)/.exec(output)?.[1])).toBeLessThan(1e-5);
});
