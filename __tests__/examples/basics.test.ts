import { cuda } from 'module-device';
import { runExample, runNode } from '../support/programs';

test.each([
  ['custom-property', 'cuda:0\n'],
  ['transfer-hook', 'Transferred to cuda:0\n'],
  ['property-and-hook', 'Transferred to cuda:0\ncuda:0\n'],
  ['tensor-round-trip', 'cpu [ 1, 2, 3 ]\ncuda:0 [ 1, 2, 3 ]\ncpu [ 1, 2, 3 ]\n'],
])('the example %s prints what it promises', (name, output) => {
  expect(runExample(`basics/${name}`)).toBe(output);
});

test('the tour shows each step, and says whether its GPUs are simulated', () => {
  const { status, stdout, stderr } = runNode(['out/examples/tour.js']);
  const steps = [
    'hook: moved 546856 bytes, now on cuda:0',
    'DeviceMismatchError: Expected all tensors to be on the same device',
    String.raw`Tensor\(float32\[4, 10\], cuda:0\)`,
    'DeviceCompatibilityError: Net cannot move to cuda:0',
    'model.device is still cpu; the GPU holds 0 bytes',
    String.raw`model.devices is \[ cuda:0, cuda:1 \]`,
  ];
  expect(status).toBe(0);
  expect(stdout).toMatch(new RegExp(steps.join('.*'), 's'));
  expect(stderr.includes('simulated')).toBe(cuda.deviceCount() < 2);
});

test('the small framework swaps models and answers every request', () => {
  const output = runExample('framework/serve');
  expect(output.match(/scored -?\d/g)).toHaveLength(5);
  expect(output).toContain('tone moved to cpu');
});
