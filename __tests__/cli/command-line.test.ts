import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { saveSafetensors, webgpu, zeros } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { runCommandLine } from '../../src/cli/command-line';
import * as loader from '../../src/native/addon';
import * as kernels from '../../src/runtime/launch';
import { describeEachCudaGpu, describeWebGpu } from '../support/devices';
import { ROOT, runNode } from '../support/programs';

const run = (...args: string[]) => runCommandLine(args);

async function runForJson(...args: string[]) {
  const { exitCode, stdout, stderr } = await run(...args, '--json');
  expect(stderr).toBe('');
  return { exitCode, ...(JSON.parse(stdout) as object) };
}

afterEach(() => jest.restoreAllMocks());

describe('the command', () => {
  test.each([['--help'], ['inspect', '-h']])('explains itself for %s', async (...args) => {
    const { exitCode, stdout } = await run(...args);
    expect(exitCode).toBe(0);
    expect(stdout).toMatch(/doctor.*inspect <checkpoint>.*Exit codes/s);
  });

  test('gives its version', async () => {
    const manifest = fs.readFileSync(path.join(ROOT, 'package.json'), 'utf8');
    const { version } = JSON.parse(manifest) as { version: string };
    expect(await run('--version')).toEqual({ exitCode: 0, stdout: `${version}\n`, stderr: '' });
    expect(await runForJson('--version')).toEqual({ exitCode: 0, version });
  });

  test.each([
    [[], 'Name a command'],
    [['docter'], "no command 'docter'"],
    [['doctor', 'cuda'], 'no argument'],
    [['doctor', '--jsno'], "'--jsno'"],
    [['inspect'], 'one checkpoint'],
    [['inspect', ''], 'one checkpoint'],
    [['inspect', 'a', 'b'], 'one checkpoint'],
  ])('refuses %j', async (args, cause) => {
    const { exitCode, stdout, stderr } = await run(...args);
    expect([exitCode, stdout]).toEqual([2, '']);
    expect(stderr).toContain(cause);
    expect(stderr).toContain('--help');
    expect(await runForJson(...args)).toMatchObject({ exitCode: 2, error: { code: 'ERR_USAGE' } });
  });

  test('as a program, says why there is no CUDA and exits with 3', () => {
    const env = { MODULE_DEVICE_CUDA_DRIVER: '/absent/libcuda.so', MODULE_DEVICE_WEBGPU: 'off' };
    const { status, stdout } = runNode(['dist/cli/bin.js', 'doctor'], env);
    expect(status).toBe(3);
    expect(stdout).toMatch(/unavailable.*\/absent\/libcuda.so.*Point MODULE_DEVICE_CUDA_DRIVER/);
  });
});

describeEachCudaGpu('doctor', () => {
  test('passes every check', async () => {
    const { exitCode, stdout } = await run('doctor');
    expect(stdout).not.toContain('FAILED');
    for (const check of ['copies', 'casts', 'reductions', 'matmul', 'optimizers', 'bandwidth']) {
      expect(stdout).toMatch(new RegExp(`${check} +ok`));
    }
    expect(exitCode).toBe(0);
  });
});

describeWebGpu('doctor', () => {
  test('tests the adapter, and never passes a software one off as a GPU', async () => {
    const { exitCode, stdout } = await run('doctor');
    expect(stdout).not.toContain('FAILED');
    expect(stdout).toMatch(/^webgpu:0: .*\n +copies +ok[^]*matmul +ok/m);
    const { isSoftware } = webgpu.getDeviceProperties();
    expect(stdout.includes("(a software adapter's, not a GPU's)")).toBe(isSoftware);
    expect(exitCode).toBe(0);
  });
});

describe('doctor', () => {
  beforeEach(() => {
    jest.spyOn(webgpu, 'isAvailable').mockReturnValue(false);
  });

  test('tests each GPU, and never passes the simulator off as one', async () => {
    using simulation = simulateCuda({ devices: 2, memory: '64MiB' });
    const gpu = { totalMemory: 2 ** 26, cublas: { active: false } };
    expect(await runForJson('doctor')).toMatchObject({
      exitCode: 0,
      addon: { loaded: true },
      driver: { simulated: true },
      gpus: ['cuda:0', 'cuda:1'].map((device) => ({ ...gpu, device })),
      verdict: 'All checks passed on the simulator, not on a GPU.',
    });
    expect(simulation.stats().peerCopies).toBeGreaterThan(0);
  });

  test.each([
    ['softmax', 0.01, 'softmax, layer norm'],
    ['softmax', NaN, 'softmax, layer norm'],
    ['quantizedMatmul', 0.01, 'packed weights'],
    ['attention', 0.01, 'attention'],
    ['rotary', 0.01, 'RMS norm, rotary'],
    ['cumsum', 0.01, 'sorting, cumsum'],
  ])('fails one family when %s is out by %d', async (faulty, error, family) => {
    using _simulation = simulateCuda();
    const { launch } = kernels;
    jest.spyOn(kernels, 'launch').mockImplementation((kernel, operands, scalars) => {
      launch(kernel, operands, scalars);
      const [out] = operands;
      if (kernel !== faulty || out.backend.device.type !== 'cuda') return;
      launch('add', [out, out, { dtype: out.dtype, value: error }]);
    });
    const { exitCode, stdout } = await run('doctor');
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(new RegExp(`${family} +FAILED +differs from the CPU`));
    expect(stdout).toMatch(/^1 of \d+ checks failed/m);
  });

  test("shows the driver's error, and goes on to the other checks", async () => {
    using simulation = simulateCuda();
    using _failure = simulation.fail('launch');
    const { exitCode, stdout } = await run('doctor');
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(/copies +ok/);
    expect(stdout).toMatch(/optimizers +FAILED +cuLaunchKernel failed/);
  });

  test('says how to mend an addon that does not load', async () => {
    jest.spyOn(loader, 'addon').mockImplementation(() => {
      throw new Error('Run `npm rebuild module-device`.');
    });
    const { exitCode, stdout } = await run('doctor');
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(/addon +Run `npm rebuild module-device`/);
  });
});

describe('inspect', () => {
  let folder: string;
  beforeEach(() => {
    folder = fs.mkdtempSync(path.join(os.tmpdir(), 'inspect-'));
  });
  afterEach(() => fs.rmSync(folder, { recursive: true }));

  /** The values are a hole in the file, which takes no room. */
  function writeHeader(name: string, key: string, dtype: string, shape: number[], bytes: number) {
    const header = Buffer.from(
      JSON.stringify({ [key]: { dtype, shape, data_offsets: [0, bytes] } }),
    );
    const length = Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer);
    const file = path.join(folder, name);
    fs.writeFileSync(file, Buffer.concat([length, header]));
    fs.truncateSync(file, length.length + header.length + bytes);
    return file;
  }

  test('lists tensors, totals and metadata', async () => {
    const tensors = new Map([
      ['fc.weight', zeros([64, 32])],
      ['steps', zeros([], { dtype: 'int64' })],
    ]);
    await saveSafetensors(tensors, path.join(folder, 'model.safetensors'), {
      metadata: { epoch: '3' },
    });
    const { exitCode, stdout } = await run('inspect', folder);
    expect(exitCode).toBe(0);
    expect(stdout).toMatch(/^fc\.weight +float32 +\[64, 32\] +8 KiB$/m);
    expect(stdout).toMatch(/^steps +int64 +\[\] +8 B$/m);
    expect(stdout).toContain('2 tensors, 2,049 elements, 8.01 KiB, in 1 file');
    expect(stdout).toContain('epoch: 3');
  });

  test('follows an index to shards far larger than memory', async () => {
    const large = writeHeader('a.safetensors', 'large', 'BF16', [2 ** 20, 2 ** 18], 2 ** 39);
    const odd = writeHeader('b.safetensors', 'odd', 'F8_E8M0', [4], 4);
    const index = path.join(folder, 'model.safetensors.index.json');
    const shards = { large: 'a.safetensors', odd: 'b.safetensors' };
    fs.writeFileSync(index, JSON.stringify({ weight_map: shards }));
    expect(await runForJson('inspect', index)).toMatchObject({
      exitCode: 0,
      totalBytes: 2 ** 39 + 4,
      tensors: [
        { name: 'large', dtype: 'bfloat16', supported: true, bytes: 2 ** 39, file: large },
        { name: 'odd', dtype: 'F8_E8M0', supported: false, shape: [4], file: odd },
      ],
    });
  });

  test("shows a name's control characters instead of printing them", async () => {
    const file = writeHeader('model.safetensors', 'a\n\x1b[2J', 'U8', [1], 1);
    expect((await run('inspect', file)).stdout).toContain('a\\x0a\\x1b[2J');
  });

  test('exits with 1 for a file that is missing or cut short', async () => {
    const cut = writeHeader('model.safetensors', 'weight', 'F32', [4], 16);
    fs.truncateSync(cut, fs.statSync(cut).size - 1);
    for (const file of [cut, path.join(folder, 'absent')]) {
      const { exitCode, stdout, stderr } = await run('inspect', file);
      expect([exitCode, stdout]).toEqual([1, '']);
      expect(stderr).toContain(file);
      const error = { code: 'ERR_CHECKPOINT' };
      expect(await runForJson('inspect', file)).toMatchObject({ exitCode: 1, error });
    }
  });
});
