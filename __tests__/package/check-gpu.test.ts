/** How `check:gpu` fails. .ci/checks/gpu-check.sh runs the whole of it. */
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { SIMULATOR_PATH } from '../../src/native/simulator';
import { ROOT, runNode } from '../support/programs';

const load = createRequire(path.join(ROOT, 'scripts', 'check-gpu', 'index.js'));
const { GPU_STEPS } = load('./steps') as {
  GPU_STEPS: { name: string; run: (context: object) => Promise<{ status: string }> }[];
};
const { redact } = load('./report') as {
  redact: (text: string, env: NodeJS.ProcessEnv) => string;
};

const folder = mkdtempSync(path.join(tmpdir(), 'module-device-'));
afterEach(() => jest.restoreAllMocks());
afterAll(() => rmSync(folder, { recursive: true }));

function check(args: string[], env: NodeJS.ProcessEnv) {
  const file = path.join(folder, 'report.md');
  const { status } = runNode(['scripts/check-gpu', '--skip-build', '--report', file, ...args], {
    MODULE_DEVICE_WEBGPU: 'off',
    ...env,
  });
  return { status, report: readFileSync(file, 'utf8') };
}

test('without a GPU it exits with 3, and its report says why', () => {
  const { status, report } = check([], { MODULE_DEVICE_CUDA_DRIVER: path.join(ROOT, 'absent.so') });
  expect(status).toBe(3);
  expect(report).toContain('**NO GPU: nothing was tested.**');
  expect(report).toContain(`.${path.sep}absent.so could not be loaded`);
  expect(report).not.toContain(ROOT);
});

test('a GPU that computes wrongly fails it, and is named as the simulator', () => {
  const { status, report } = check(['cublas'], {
    MODULE_DEVICE_CUDA_DRIVER: SIMULATOR_PATH,
    MODULE_DEVICE_SIMULATED_CARD: 'Jetson Orin',
    MODULE_DEVICE_SIMULATED_DRY_RUN: '1',
    MODULE_DEVICE_CUBLAS: 'off',
  });
  expect(status).toBe(1);
  expect(report).toContain(
    'FAILED on the simulator (Simulated Jetson Orin), not on a GPU: doctor.',
  );
  expect(report).toMatch(/Device tests with cuBLAS \| skipped .*cuBLAS is not in use/);
});

test('running out of time is a failure', () => {
  const { status, report } = check(['--minutes', '0.0001'], {});
  expect(status).toBe(1);
  expect(report).toContain('| doctor | out of time |');
});

test.each([
  [['--minutes', 'few'], "not 'few'"],
  [['test'], "no step 'test'"],
  [['--report', path.join(folder, 'absent', 'report.md')], 'ENOENT'],
])('it refuses %j before it starts', (args, cause) => {
  const { status, stderr } = runNode(['scripts/check-gpu', ...args]);
  expect(status).toBe(2);
  expect(stderr).toContain(cause);
});

// The real tool needs NVIDIA's driver. It exits with 0 when it cannot start its program.
test.each([
  ['finds nothing', 0, 5, 'passed'],
  ['finds an error that no test shows', 1, 5, 'failed'],
  ['runs no test', 0, 0, 'failed'],
  ['never starts Jest', 0, undefined, 'failed'],
])('when a stand-in for compute-sanitizer %s', async (_what, status, numPassedTests, expected) => {
  const program = path.join(folder, 'compute-sanitizer');
  writeFileSync(program, '');
  jest.replaceProperty(process, 'env', { PATH: folder });
  const run = (command: string[], env: object) => {
    expect(command[0]).toBe(program);
    expect(env).toMatchObject({ MODULE_DEVICE_CUDA_CACHE: 'off' });
    const results = JSON.stringify({ numPassedTests, testResults: [] });
    if (numPassedTests !== undefined) writeFileSync(path.join(folder, 'jest.json'), results);
    return { status, output: '' };
  };
  const step = GPU_STEPS.find(({ name }) => name === 'sanitizer');
  const result = await step?.run({
    machine: { driver: { simulated: false } },
    scratch: folder,
    run,
  });
  expect(result?.status).toBe(expected);
});

test('the report has no home path, user name or secret', () => {
  const env = { HOME: '/users/someone', USER: 'someone', HF_TOKEN: 'made-up-value', SOME_KEY: '1' };
  const text = `${ROOT}/a /users/someone/b /home/other/c someone made-up-value https://a:b@host/ 1`;
  expect(redact(text, env)).toBe('./a ~/b ~/c <user> <secret> https://<secret>@host/ 1');
  expect(redact('C:\\Users\\other\\d someone', { USERNAME: 'someone' })).toBe('~\\d <user>');
});
