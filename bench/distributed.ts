/** Two ranks of one thread each, against PyTorch's DistributedDataParallel on gloo. */
import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { AS_FAST, median, speedRow, type Benchmark, type Row, type SpeedTarget } from './harness';
import { runPython } from './python';
import { roundsOf, sized } from './settings';

const PLAN = {
  /** 10.5 million parameters. */
  widths: sized([1024, 2048, 2048, 2048, 10], [8, 8, 2]),
  batchSize: sized(64, 2),
  /** Small, so that the one batch is not learnt and its gradients do not vanish. */
  learningRate: 1e-4,
  steps: sized(2, 1),
  smallBytes: 4096,
  /** V8 takes some thousands of calls to optimise the path. */
  smallCalls: sized(1000, 1),
  largeBytes: sized(40 * 2 ** 20, 8192),
  rounds: roundsOf(5),
};

export type JobPlan = typeof PLAN;

/** Seconds. `stepAlone` leaves out the averaging, and the last two are all-reduces. */
export type JobTimes = Record<'step' | 'stepAlone' | 'small' | 'large', number>;

/** Gloo has only TCP. These make MPICH, and Open MPI, use that too and not shared memory. */
const OVER_TCP = {
  MPIR_CVAR_NOLOCAL: '1',
  MPIR_CVAR_CH4_NETMOD: 'ofi',
  FI_PROVIDER: 'tcp',
  OMPI_MCA_pml: 'ob1',
  OMPI_MCA_btl: 'tcp,self',
  OMPI_MCA_btl_tcp_if_include: 'lo',
};

const THREE_TIMES: SpeedTarget = { text: '3× as fast', leastSpeedup: 3 };

/** `undefined` if there is no launcher. */
function runJob(env: NodeJS.ProcessEnv): JobTimes | undefined {
  const rank = [
    process.execPath,
    path.join(__dirname, 'distributed-rank.js'),
    JSON.stringify(PLAN),
  ];
  const { status, stdout, stderr, error } = spawnSync('mpiexec', ['-n', '2', ...rank], {
    env: { ...process.env, ...env },
    encoding: 'utf8',
  });
  if (error) return undefined;
  if (status !== 0) throw new Error(`The job failed:\n${stderr}`);
  return JSON.parse(stdout.trim().split('\n').at(-1) ?? '') as JobTimes;
}

function measure(): Row[] {
  const turns: { usual: JobTimes; overTcp: JobTimes; gloo: JobTimes | undefined }[] = [];
  for (let turn = 0; turn < roundsOf(3); turn++) {
    const [usual, overTcp] = [runJob({}), runJob(OVER_TCP)];
    if (!usual || !overTcp) return [{ measure: 'Two ranks', ours: 'no mpiexec on the PATH' }];
    turns.push({ usual, overTcp, gloo: runPython('distributed.py', PLAN) as JobTimes | undefined });
  }

  const rows: [keyof JobTimes, string, SpeedTarget?][] = [
    ['step', `SGD step, ${PLAN.widths.join('-')}, batch ${PLAN.batchSize} a rank`, AS_FAST],
    ['stepAlone', 'The same step with no averaging'],
    ['small', `All-reduce of ${PLAN.smallBytes} bytes`, THREE_TIMES],
    ['large', `All-reduce of ${PLAN.largeBytes} bytes`],
  ];
  return rows.flatMap(([key, title, target]) => {
    const gloo = turns.flatMap((turn) => turn.gloo?.[key] ?? []);
    const reference = ['PyTorch on gloo', gloo.length > 0 ? median(gloo) : undefined] as const;
    const ours = (route: 'usual' | 'overTcp') => median(turns.map((turn) => turn[route][key]));
    const usual = speedRow(title, ours('usual'), reference, target);
    if (key === 'stepAlone') return [usual];
    return [usual, speedRow(`${title}, held to TCP`, ours('overTcp'), reference, target)];
  });
}

export const distributed: Benchmark[] = [{ name: 'distributed/two-ranks', run: measure }];
