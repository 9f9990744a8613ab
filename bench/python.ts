/** Runs the references in bench/python. */
import { spawnSync } from 'node:child_process';
import path from 'node:path';
import { median } from './harness';
import { roundsOf, settings, THREADS } from './settings';

const PYTHON = process.env.MODULE_DEVICE_PYTHON ?? 'python3';

/** Seconds, by the name of the reference. */
export type Times = Record<string, number>;

/**
 * Gives a script `plan` as JSON, and parses the JSON on its last line. If the script fails, as it
 * does without its packages, this says why and gives `undefined`: our own figures still count.
 */
export function runPython(
  script: string,
  plan: object = {},
  variables: NodeJS.ProcessEnv = {},
): unknown {
  if (!settings.references) return undefined;
  const env: NodeJS.ProcessEnv = {
    ...process.env,
    OMP_NUM_THREADS: String(THREADS),
    BENCH_ROUNDS: String(roundsOf(7)),
  };
  // These pin OpenBLAS to an older processor's kernels, which would flatter us.
  delete env.OPENBLAS_CORETYPE;
  delete env.OPENBLAS_L2_SIZE;

  const command = [path.join(settings.root, 'bench', 'python', script), JSON.stringify(plan)];
  const { status, stdout, stderr, error } = spawnSync(PYTHON, command, {
    env: { ...env, ...variables },
    encoding: 'utf8',
  });
  const lastLine = (text: string) => text.trim().split('\n').at(-1) ?? '';
  if (status === 0) return JSON.parse(lastLine(stdout));

  const cause = error?.message ?? lastLine(stderr);
  console.error(`No reference from ${script} (${cause}). Set MODULE_DEVICE_PYTHON to get one.`);
  return undefined;
}

/**
 * The median times of our side and of each reference. The sides take turns, since a shared machine's
 * speed drifts by more than they differ.
 */
export function inTurns(
  turns: number,
  timeOurs: () => number,
  timeTheirs: () => unknown,
): { seconds: number; references: Times } {
  const ours: number[] = [];
  const theirs: Partial<Times>[] = [];
  for (let turn = 0; turn < roundsOf(turns); turn++) {
    ours.push(timeOurs());
    const times = (timeTheirs() ?? {}) as Times;
    if (Object.keys(times).length === 0) break;
    theirs.push(times);
  }
  const medians = Object.keys(theirs.at(0) ?? {}).map((name): [string, number] => [
    name,
    median(theirs.flatMap((times) => times[name] ?? [])),
  ]);
  return { seconds: median(ours), references: Object.fromEntries(medians) };
}
