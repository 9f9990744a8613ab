/**
 * Out-of-memory and device loss below Dawn, and exits with work in flight. These need lavapipe and
 * the driver that .ci/checks/webgpu.sh builds.
 */
import { outputOf, runNode } from '../support/programs';

const FAULTS = '__tests__/programs/webgpu-faults.js';
const EXIT = '__tests__/programs/webgpu-exit.js';

describe('on a faulty Vulkan driver', () => {
  test.each(JSON.parse(outputOf([FAULTS])) as string[])('%s', (name) => {
    expect(outputOf([FAULTS, name])).toBe('done\n');
  });
});

describe('a program with work in flight ends with its own exit code', () => {
  test.each([
    ['return', 7, 20],
    ['process.exit', 7, 20],
    ['uncaught error', 1, 20],
    ['exit during a transfer', 7, 5],
    ['exit during the start', 7, 5],
    ['read in an exit handler', 7, 2],
    ['exit under hours of work', 7, 1],
  ])('%s', (ending, code, times) => {
    // The amount of work varies, so that the end meets the worker at different points.
    const runs = Array.from({ length: times }, (_, run) =>
      runNode([EXIT, ending, `${1 + 7 * run}`]),
    );
    expect(runs.map(({ status, signal }) => status ?? signal)).toEqual(Array(times).fill(code));
    expect(runs.filter(({ stderr }) => /FATAL|Assertion|WebGpuError/.test(stderr))).toEqual([]);
  });
});
