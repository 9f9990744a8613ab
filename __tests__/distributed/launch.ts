/** Starts jobs under the launchers that .ci/checks/distributed.sh names. */
import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { expectClose } from '../support/close';
import { outputOf, ROOT } from '../support/programs';

export interface Mpi {
  name: string;
  /** The launcher and its options, but for the number of ranks. */
  command: string[];
  library: string;
  env?: NodeJS.ProcessEnv;
}

export function required(variable: string): string {
  const value = process.env[variable];
  if (!value) throw new Error(`${variable} is not set. Run \`bash .ci/run distributed\`.`);
  return value;
}

const inMpich = (file: string) => path.join(required('MPICH_PREFIX'), file);
const inOpenMpi = (file: string) => path.join(required('OPEN_MPI_PREFIX'), file);

export const MPICH: Mpi = {
  name: 'MPICH',
  command: [inMpich('bin/mpiexec')],
  library: inMpich('lib/libmpi.so.12'),
};

export const STANDARD_ABI: Mpi = {
  ...MPICH,
  name: "MPICH's standard ABI",
  env: { MODULE_DEVICE_MPI: inMpich('lib/libmpi_abi.so.1') },
};

export const OPEN_MPI: Mpi = {
  name: 'Open MPI',
  command: [inOpenMpi('bin/mpiexec'), '--allow-run-as-root', '--oversubscribe'],
  library: inOpenMpi('lib/libmpi.so.40'),
};

export const program = (name: string) => path.join(__dirname, 'programs', `${name}.js`);

export function commandOf(mpi: Mpi, ranks: number, args: string[]): [string, string[]] {
  const [launcher, ...options] = mpi.command;
  return [launcher, [...options, '-n', String(ranks), process.execPath, ...args]];
}

/** It throws if the job does not end by itself. */
export function runJob(mpi: Mpi, ranks: number, args: string[], env: NodeJS.ProcessEnv = {}) {
  const { status, stdout, stderr, error } = spawnSync(...commandOf(mpi, ranks, args), {
    cwd: ROOT,
    env: { ...process.env, ...mpi.env, ...env },
    encoding: 'utf8',
    timeout: 110_000,
  });
  if (error) throw new Error(`${error.message}\n${stdout}${stderr}`);
  return { status, stdout, output: stdout + stderr };
}

/** The JSON that the ranks print. The job must end well. */
export function reportsOf<T>(...job: Parameters<typeof runJob>): T[] {
  const { status, stdout, output } = runJob(...job);
  if (status !== 0) throw new Error(`The job ended with ${status}:\n${output}`);
  const lines = stdout.split('\n').filter((line) => line.startsWith('{'));
  return lines.sort().map((line) => JSON.parse(line) as T);
}

export interface RankReport {
  rank: number;
  size: number;
  localRank: number;
  device: string;
  warnings: string[];
}

export interface TrainingReport {
  first: number[];
  weights: number[][];
  localRanks: number[];
}

let alone: TrainingReport | undefined;

export function expectWeightsOfOneProcess({ weights }: TrainingReport, ranks: number): void {
  alone ??= JSON.parse(outputOf([program('train'), 'cpu'])) as TrainingReport;
  const [expected] = alone.weights;
  const changes = alone.first.map((weight, at) => Math.abs(weight - expected[at]));
  expect(Math.max(...changes)).toBeGreaterThan(0.1);
  expectClose(weights[0], expected, { atol: 1e-5, rtol: 0 });
  expect(weights).toEqual(Array(ranks).fill(weights[0]));
}
