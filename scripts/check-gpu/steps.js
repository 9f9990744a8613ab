/**
 * The steps of `check:gpu`. Each gets `machine` (doctor's report), a `scratch` folder and `run`, and
 * gives a `status` ('passed', 'failed' or 'skipped'), a `summary` and perhaps `output`.
 * They start Node directly, since the machine may have no npm.
 */
const { existsSync, readFileSync, rmSync } = require('node:fs');
const { availableParallelism } = require('node:os');
const path = require('node:path');

const NODE = process.execPath;

/** How `ON_THE_DRIVER` of __tests__/support/devices.ts names the blocks that use the driver. */
const DRIVER_BLOCKS = ['--testNamePattern', 'on a real GPU|on the simulator as the driver'];

/** Every file with such a block imports that one. */
const RELATED_TESTS = ['--findRelatedTests', '__tests__/support/devices.ts'];

const DEVICE_TESTS = [...DRIVER_BLOCKS, ...RELATED_TESTS];

/** The cuBLAS stand-in is slow, and changes only these tests. */
const PRODUCT_TESTS = [...DRIVER_BLOCKS, 'kernels/matmul', 'examples/models', 'layers-pytorch'];

const KERNEL_TESTS = [
  ...DRIVER_BLOCKS,
  '__tests__/(cuda|kernels|quantization)/',
  '(operations|transformer|selection|convolution)-pytorch',
];

/** Each worker's context takes hundreds of megabytes of the GPU. */
const WORKERS = `--maxWorkers=${Math.min(4, availableParallelism())}`;

const MAX_FAILURES_SHOWN = 20;

const skipped = (summary) => ({ status: 'skipped', summary });

function resultOf({ status, output }, summary) {
  if (status === 0) return { status: 'passed', summary, output };
  return { status: 'failed', summary: `It ended with ${status}.`, output };
}

/** `launcher` is a command that Jest runs under. */
async function runJest({ run, scratch }, args, { env, launcher = [] } = {}) {
  const file = path.join(scratch, 'jest.json');
  rmSync(file, { force: true });
  const jest = [NODE, require.resolve('jest/bin/jest'), '--json', `--outputFile=${file}`];
  const ended = await run([...launcher, ...jest, ...args], env);
  if (!existsSync(file)) return { ...resultOf(ended, 'Jest wrote no results.'), status: 'failed' };

  const results = JSON.parse(readFileSync(file, 'utf8'));
  const passed = results.numPassedTests;
  const failedFiles = results.testResults.filter(({ status }) => status === 'failed');
  if (failedFiles.length > 0) {
    const shown = failedFiles.slice(0, MAX_FAILURES_SHOWN);
    const failures = `${results.numFailedTests} tests failed in ${failedFiles.length} files`;
    return {
      status: 'failed',
      summary: `${failures}, and ${passed} passed.`,
      output: shown.map(({ name, message }) => `${name}\n${message}`).join('\n'),
    };
  }
  if (ended.status !== 0) return resultOf(ended);
  if (passed === 0) return { status: 'failed', summary: 'No test ran.', output: ended.output };
  return { status: 'passed', summary: `${passed} tests passed.`, results };
}

const build = {
  title: 'Build',
  async run({ run }) {
    const tsc = [NODE, require.resolve('typescript/bin/tsc'), '--noCheck', '--project'];
    for (const project of ['tsconfig.build.json', 'tsconfig.examples.json']) {
      const ended = await run([...tsc, project]);
      if (ended.status !== 0) return resultOf(ended);
    }
    return { status: 'passed', summary: 'The package and the benchmarks are compiled.' };
  },
};

/** What the driver's API does not tell. No field identifies the card or its owner. */
async function askNvidiaSmi(run) {
  const fields = 'name,driver_version,pcie.link.gen.max,pcie.link.width.max,memory.used';
  const answer = await run(['nvidia-smi', `--query-gpu=${fields}`, '--format=csv']).catch(() => {});
  return answer?.status === 0 ? answer.stdout : '';
}

function describeChecks({ device, checks }) {
  return checks.map(
    (check) => `${device} ${check.name}: ${check.passed ? 'ok' : 'FAILED'}, ${check.detail}`,
  );
}

const doctor = {
  title: 'doctor',
  async run({ run }) {
    const ended = await run([NODE, 'dist/cli/bin.js', 'doctor', '--json']);
    let machine;
    try {
      machine = JSON.parse(ended.stdout);
    } catch {
      return { ...resultOf(ended, 'It printed no report.'), status: 'failed' };
    }
    if (!machine.gpus) return resultOf(ended);

    const { addon, driver, gpus, webgpu, verdict } = machine;
    const lines = gpus.flatMap(({ device, cublas, checks }) => [
      `${device} cuBLAS: ${cublas?.active ? 'in use' : 'unused'}, ${cublas?.detail ?? 'not asked'}`,
      ...describeChecks({ device, checks }),
    ]);
    if (webgpu?.adapter) lines.push(...describeChecks(webgpu.adapter));
    else if (webgpu) lines.push(`WebGPU: ${webgpu.unavailableReason}`);
    if (gpus.length > 0 && !driver.simulated) lines.push(await askNvidiaSmi(run));
    const summary =
      addon.error ?? (webgpu.adapter ? verdict : (driver.unavailableReason ?? verdict));
    const status = ended.status === 0 ? 'passed' : 'failed';
    return { status, summary, output: lines.join('\n'), machine };
  },
};

const withCublas = {
  name: 'cublas',
  title: 'Device tests with cuBLAS',
  run(context) {
    const { driver, gpus } = context.machine;
    const { cublas } = gpus[0];
    if (!cublas?.active) return skipped(`cuBLAS is not in use: ${cublas?.detail ?? 'see doctor'}`);
    return runJest(context, [WORKERS, ...(driver.simulated ? PRODUCT_TESTS : DEVICE_TESTS)]);
  },
};

const withoutCublas = {
  name: 'tests',
  title: 'Device tests without cuBLAS',
  async run(context) {
    const env = { MODULE_DEVICE_CUBLAS: 'off' };
    const result = await runJest(context, [WORKERS, ...DEVICE_TESTS], { env });
    if (context.machine.gpus.length > 1) return result;
    return { ...result, summary: `${result.summary} Those for two GPUs did not run.` };
  },
};

const limits = {
  name: 'limits',
  title: 'A full GPU, and tensors over 2^31 elements',
  async run(context) {
    // Alone, since these take all of the GPU's memory.
    const only = ['--ignoreProjects=experimentalDecorators', '--testMatch=**/gpu/*.check.ts'];
    const result = await runJest(context, ['--runInBand', ...only]);
    if (result.status !== 'passed') return result;

    const tests = result.results.testResults.flatMap((file) => file.assertionResults);
    const lines = tests.map(
      ({ status, fullName }) => `${status === 'passed' ? 'ok' : 'NOT RUN'}: ${fullName}`,
    );
    const notRun = result.results.numPendingTests;
    const summary = notRun > 0 ? `${result.summary} ${notRun} did not run.` : result.summary;
    return { status: notRun > 0 ? 'skipped' : 'passed', summary, output: lines.join('\n') };
  },
};

const benchmarks = {
  name: 'benchmarks',
  title: 'Benchmarks',
  async run({ machine, run }) {
    const { simulated } = machine.driver;
    const command = [NODE, 'out/bench/run.js', '--gpu', simulated ? '--tiny' : '--quick'];
    const summary = simulated
      ? "They ran at tiny sizes. The figures say nothing of a GPU's speed."
      : 'They ran. A missed target does not fail this step: see the tables.';
    return resultOf(await run(command), summary);
  },
};

function findSanitizer() {
  const { PATH = '', CUDA_HOME, CUDA_PATH } = process.env;
  const toolkits = [CUDA_HOME, CUDA_PATH, '/usr/local/cuda'].filter(Boolean);
  // On Windows, `bin` has only a batch file, which cannot be started without a shell.
  const name =
    process.platform === 'win32'
      ? '../compute-sanitizer/compute-sanitizer.exe'
      : 'compute-sanitizer';
  return [...PATH.split(path.delimiter), ...toolkits.map((root) => path.join(root, 'bin'))]
    .filter((folder) => path.isAbsolute(folder))
    .map((folder) => path.join(folder, name))
    .find((file) => existsSync(file));
}

const sanitizer = {
  name: 'sanitizer',
  title: 'compute-sanitizer',
  run(context) {
    if (context.machine.driver.simulated) return skipped("It needs NVIDIA's driver.");
    const program = findSanitizer();
    if (!program) return skipped('It is not installed. It comes with the CUDA toolkit.');

    // Tests make driver calls fail on purpose, so only the kernels' accesses count.
    const launcher = [program, '--tool=memcheck', '--report-api-errors=no', '--error-exitcode=1'];
    // memcheck knows only the driver's allocations, and so misses an overrun within a cached one.
    const env = { MODULE_DEVICE_CUBLAS: 'off', MODULE_DEVICE_CUDA_CACHE: 'off' };
    return runJest(context, ['--runInBand', ...KERNEL_TESTS], { env, launcher });
  },
};

const onWebGpu = {
  name: 'webgpu',
  title: 'Device tests on WebGPU',
  run: (context) => runJest(context, [WORKERS, '--testNamePattern', 'on WebGPU', ...RELATED_TESTS]),
};

/** The slowest comes last, so that running out of time costs the least. */
const GPU_STEPS = [withoutCublas, withCublas, onWebGpu, limits, benchmarks, sanitizer];

/** The steps for which the machine has a device. All but one need CUDA. */
function stepsFor({ gpus, webgpu }) {
  return GPU_STEPS.filter((step) => (step === onWebGpu ? webgpu?.adapter : gpus.length > 0));
}

module.exports = { build, doctor, GPU_STEPS, stepsFor };
