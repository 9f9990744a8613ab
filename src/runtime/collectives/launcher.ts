/** Whether a launcher started this process, which is known without loading MPI. */
import { fstatSync } from 'node:fs';

export interface Launcher {
  readonly name: string;
  /** The libraries that can talk to it, if not all can. */
  readonly family: 'MPICH' | 'Open MPI' | undefined;
  /** What it says of this process. Not every launcher says both. */
  readonly rank: number | undefined;
  readonly size: number | undefined;
}

interface Signature extends Pick<Launcher, 'name' | 'family'> {
  /** Variables. Any of `rank` marks the launcher. */
  readonly rank: readonly string[];
  readonly size: string;
}

/** An `mpiexec` inside a Slurm job sets Slurm's variables too, so it comes first. */
const SIGNATURES: readonly Signature[] = [
  {
    name: "Open MPI's mpiexec",
    family: 'Open MPI',
    rank: ['OMPI_COMM_WORLD_RANK'],
    size: 'OMPI_COMM_WORLD_SIZE',
  },
  {
    name: "a PMI launcher, such as MPICH's mpiexec",
    family: 'MPICH',
    rank: ['PMI_RANK', 'PMI_ID'],
    size: 'PMI_SIZE',
  },
  { name: 'a PMIx launcher', family: undefined, rank: ['PMIX_RANK'], size: 'SLURM_STEP_NUM_TASKS' },
];

function wholeNumber(text: string | undefined): number | undefined {
  return text !== undefined && /^\d+$/.test(text) ? Number(text) : undefined;
}

/**
 * MPICH talks to its launcher over an inherited socket, which Node.js closes in the programs that it
 * starts. MPI would then write to whatever has taken that number.
 */
export function hasLostSocket({ family }: Launcher): boolean {
  const descriptor = wholeNumber(process.env.PMI_FD);
  if (family !== 'MPICH' || descriptor === undefined) return false;
  try {
    return !fstatSync(descriptor).isSocket();
  } catch {
    return true;
  }
}

/** `undefined` if this process is the whole job. */
export function findLauncher(env = process.env): Launcher | undefined {
  for (const { name, family, ...variables } of SIGNATURES) {
    const rank = variables.rank.map((each) => wholeNumber(env[each])).find(Number.isInteger);
    if (rank === undefined) continue;
    const size = wholeNumber(env[variables.size]);
    return size === 1 ? undefined : { name, family, rank, size };
  }

  // Without a plug-in for MPI, srun starts the tasks and does not introduce them.
  const size = wholeNumber(env.SLURM_STEP_NUM_TASKS) ?? 1;
  const rank = wholeNumber(env.SLURM_PROCID);
  return size > 1 ? { name: 'srun', family: undefined, rank, size } : undefined;
}
