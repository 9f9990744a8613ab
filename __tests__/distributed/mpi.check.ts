/** Jobs under real launchers. .ci/checks/distributed.sh runs this in a network namespace. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { loadSafetensors } from 'module-device';
import { useFolder } from '../support/files';
import { ROOT, runNode } from '../support/programs';
import { commandOf, expectWeightsOfOneProcess, program, reportsOf, runJob } from './launch';
import { MPICH, OPEN_MPI, STANDARD_ABI } from './launch';
import type { Mpi, RankReport, TrainingReport } from './launch';

const JOBS = [MPICH, OPEN_MPI]
  .flatMap((mpi) => [2, 3].map((ranks) => ({ mpi, ranks })))
  .concat({ mpi: STANDARD_ABI, ranks: 2 });

describe.each(JOBS)('$ranks ranks on $mpi.name', ({ mpi, ranks }) => {
  test('get the right result from every collective, and an error for every mismatch', () => {
    const expected = Array.from({ length: ranks }, (_, rank) => {
      return { rank, size: ranks, localRank: rank, device: 'cpu', warnings: [] };
    });
    expect(reportsOf<RankReport>(mpi, ranks, [program('collectives'), 'cpu'])).toEqual(expected);
  });

  test('end with the weights of one process that saw all the data', () => {
    const [report] = reportsOf<TrainingReport>(mpi, ranks, [program('train'), 'cpu']);
    expectWeightsOfOneProcess(report, ranks);
  });
});

describe('a rank that has joined', () => {
  const joined = (mpi: Mpi, ...options: string[]) =>
    reportsOf({ ...mpi, command: [...mpi.command, ...options] }, 2, [program('joined')]);

  test.each([MPICH, OPEN_MPI])('under $name has libc as it was, and half of the cores', (mpi) => {
    const expected = { isLibcPatched: false, threads: 4 };
    expect(joined(mpi, '--bind-to', 'none')).toEqual([expected, expected]);
  });

  test('keeps all of the cores that it alone is bound to', () => {
    expect(joined(MPICH, '--bind-to', 'hwthread')).toMatchObject([{ threads: 8 }, { threads: 8 }]);
  });
});

test('a rank that another Node.js starts, as npx does, is told what to do, and that works', () => {
  const parent = [
    "const { spawnSync } = require('node:child_process');",
    "process.exit(spawnSync(process.execPath, [process.argv[1]], { stdio: 'inherit' }).status);",
  ];
  const args = ['-e', parent.join(''), program('joined')];
  const env = { MODULE_DEVICE_MPI: MPICH.library };
  const { status, output } = runJob(MPICH, 2, args, env);
  expect(output).toMatch(/lacks the launcher's socket.*-pmi-port/);
  expect(status).toBeGreaterThan(0);

  const withPort = { ...MPICH, command: [...MPICH.command, '-pmi-port'] };
  expect(reportsOf(withPort, 2, args, env)).toHaveLength(2);
});

test('WebGPU tensors pass through the host, with one warning', () => {
  const expected = { device: 'webgpu:0', warnings: ['MODULE_DEVICE_THROUGH_HOST'] };
  const reports = reportsOf(MPICH, 2, [program('collectives'), 'webgpu']);
  expect(reports).toMatchObject([expected, expected]);
});

test('three ranks on two hosts, which are network namespaces, end with the same weights', () => {
  const twoHosts = path.join(ROOT, '.ci', 'distributed', 'two-hosts.sh');
  const mpi = { ...MPICH, command: ['bash', twoHosts, ...MPICH.command] };
  const [{ bytesBetweenHosts }, report] = reportsOf<TrainingReport & { bytesBetweenHosts: number }>(
    mpi,
    3,
    [program('train'), 'cpu'],
  );
  expectWeightsOfOneProcess(report, 3);
  expect(report.localRanks).toEqual([0, 1, 0]);
  // 18 steps' gradients, each way.
  expect(bytesBetweenHosts).toBeGreaterThan(2 * 18 * 4 * report.first.length);
});

describe.each([MPICH, OPEN_MPI])('under $name, the job fails', (mpi: Mpi) => {
  /** A job that waited for this would outlast `runJob`, so it must notice the failure itself. */
  const NEVER = 600_000;
  const SOON = 4000;
  const LEFT = /rank 1 left the group, but rank 0 called allReduce\(float32\[4\]/;
  const LATE = /did not all answer within 4000 ms/;

  test.each<[string, number, RegExp]>([
    ['throws', NEVER, /The disk is on fire/],
    ['throws, and closes', NEVER, /The disk is on fire/],
    ['throws, closes, and reports it late', NEVER, /The disk is on fire/],
    ['returns early', NEVER, LEFT],
    ['returns early, and closes', NEVER, LEFT],
    ['exits with 0', NEVER, LEFT],
    ['exits during a call', NEVER, /barrier: the process exited during this call/],
    ['is killed', NEVER, /signal 9/],
    ['stalls', SOON, LATE],
    ['is stopped', SOON, LATE],
    ['stalls, and the others catch that', SOON, /Caught: timeout/],
    ['never joins', SOON, /initProcessGroup: the other ranks did not all answer/],
    // Open MPI's launcher notices this first, and its words depend on which rank got further.
    [
      'exits before joining',
      SOON,
      /initProcessGroup: the other ranks did not|(without calling|did not call) "init"/,
    ],
  ])('when a rank %s', (failure, timeoutMs, message) => {
    const { status, output } = runJob(mpi, 2, [program('failing'), failure, String(timeoutMs)]);
    expect(output).toMatch(message);
    expect(output).not.toMatch(/The job went on|SuppressedError/);
    expect(status).toBeGreaterThan(0);
  });

  test('with the status of a rank that exits with one', () => {
    expect(runJob(mpi, 2, [program('failing'), 'exits with 7', String(NEVER)]).status).toBe(7);
  });

  test("when the library is another launcher's", () => {
    const env = { MODULE_DEVICE_MPI: (mpi === MPICH ? OPEN_MPI : MPICH).library };
    const { status, stdout, output } = runJob(mpi, 2, [program('train'), 'cpu'], env);
    // MPICH sees for itself that it cannot talk to this launcher, and aborts.
    const ours = /as rank \d of 2, but .*libmpi.* made it rank 0 of 1.*MODULE_DEVICE_MPI/;
    expect(output).toMatch(mpi === MPICH ? ours : /unsupported PMI version/);
    expect(stdout).not.toContain('weights');
    expect(status).toBeGreaterThan(0);
  });
});

describe('examples/train-iris', () => {
  const inFolder = useFolder();
  const example = (file: string) => [
    path.join('out', 'examples', 'train-iris.js'),
    ...['--device', 'cpu', '--epochs', '60', '--checkpoint', inFolder(file)],
  ];
  const valuesIn = async (file: string) =>
    [...(await loadSafetensors(inFolder(file)))].map(([key, value]) => [key, value.toArray()]);

  /** The launcher starts a proxy, which starts the ranks. */
  function lastDescendant(pid: number): number {
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').trim();
    return children ? lastDescendant(Number(children.split(' ').at(-1))) : pid;
  }

  test('prints the error that one rank throws under `await using`, and fails', () => {
    const { status, output } = runJob(MPICH, 2, example('no-such-folder/saved.safetensors'));
    expect(output).toMatch(/no-such-folder/);
    expect(output).toMatch(/rank 0 left the group, but rank 1 called averageGradients/);
    expect(status).toBe(1);
  });

  test('resumes a job that was killed, and ends as one that was not', async () => {
    const whole = runJob(MPICH, 2, example('whole.safetensors'));
    const accuracies = [...whole.stdout.matchAll(/^Held-out accuracy .*: ([\d.]+)%/gm)];
    expect(accuracies.map((match) => Number(match[1]) >= 90)).toEqual([true, true]);

    const job = spawn(...commandOf(MPICH, 2, example('killed.safetensors')), { cwd: ROOT });
    await once(job.stdout, 'data');
    process.kill(lastDescendant(job.pid as number), 'SIGKILL');
    expect(await once(job, 'exit')).not.toEqual([0, null]);

    const resumed = runJob(MPICH, 2, example('killed.safetensors'));
    expect(resumed.stdout).toMatch(/^Resuming after epoch \d+\n[^]*Epoch 60\/60/);
    expect(resumed.status).toBe(0);
    expect(await valuesIn('killed.safetensors')).toEqual(await valuesIn('whole.safetensors'));
  });
});

test.each([
  [MPICH, /^MPI +MPICH Version: \d/m],
  [OPEN_MPI, /^MPI +Open MPI v\d/m],
])('doctor finds the MPI beside the mpiexec on the PATH', (mpi, line) => {
  const PATH = [path.dirname(mpi.command[0]), process.env.PATH].join(path.delimiter);
  expect(runNode(['dist/cli/bin.js', 'doctor'], { PATH }).stdout).toMatch(line);
});
