/** What the benchmark suites share: timing, the Python side, and the table of results. */
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import path from 'node:path';
import { cuda, noGrad, tidy, type Tensor } from 'module-device';

/** Both sides of every comparison use this many threads. */
export const THREADS = Number(process.env.MODULE_DEVICE_BENCH_THREADS ?? availableParallelism());

const PYTHON = process.env.MODULE_DEVICE_PYTHON ?? 'python3';
const PYTHON_FOLDER = path.join(__dirname, '..', '..', 'bench', 'python');

export interface Row {
  measure: string;
  ours: string;
  /** Left out where there is nothing to compare with, or no Python to measure it. */
  reference?: string;
  target: string;
  /** Left out where the target could not be judged. */
  met?: boolean;
}

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

/** Seconds for one call: the median of `rounds` rounds of `calls` calls, after one to warm up. */
export function timePerCall(action: () => unknown, calls: number, rounds = 7): number {
  const times: number[] = [];
  for (let round = 0; round <= rounds; round++) {
    const start = performance.now();
    for (let call = 0; call < calls; call++) action();
    times.push((performance.now() - start) / 1000 / calls);
  }
  return median(times.slice(1));
}

/** Times an operation to its end, and frees what it made. */
export function timeOn(device: string, operation: () => Tensor, calls: number): number {
  const run = () => {
    tidy(() => void operation());
    if (device !== 'cpu') cuda.synchronize();
  };
  return noGrad(() => timePerCall(run, calls));
}

/**
 * Runs a script of bench/python and parses the JSON on its last line. Gives `undefined`, and says
 * why, if there is no Python with the packages that it needs.
 */
export function runPython(script: string, args: readonly string[] = []): unknown {
  const env: NodeJS.ProcessEnv = { ...process.env, OMP_NUM_THREADS: String(THREADS) };
  // These pin OpenBLAS to an older processor's kernels, which would flatter us.
  delete env.OPENBLAS_CORETYPE;
  delete env.OPENBLAS_L2_SIZE;

  const command = [path.join(PYTHON_FOLDER, script), ...args];
  const { status, stdout, stderr, error } = spawnSync(PYTHON, command, { env, encoding: 'utf8' });
  const lastLine = (text: string) => text.trim().split('\n').at(-1) ?? '';
  if (status === 0) return JSON.parse(lastLine(stdout));

  const cause = error?.message ?? lastLine(stderr);
  if (!error && !cause.startsWith('ModuleNotFoundError')) throw new Error(`${script}: ${stderr}`);
  console.log(`No reference from ${script} (${cause}). Set MODULE_DEVICE_PYTHON to get one.`);
  return undefined;
}

export function showSeconds(seconds: number): string {
  const [scale, unit] = seconds < 1e-3 ? [1e6, 'µs'] : seconds < 1 ? [1e3, 'ms'] : [1, 's'];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

/** A row that compares two times. The target is met when ours is `leastSpeedup` times as fast. */
export function speedRow(
  measure: string,
  seconds: number,
  reference: { name: string; seconds: number | undefined },
  target: { text: string; leastSpeedup: number },
): Row {
  const row = { measure, ours: showSeconds(seconds), target: target.text };
  if (reference.seconds === undefined) return row;
  const speedup = reference.seconds / seconds;
  return {
    ...row,
    ours: `${row.ours} (${Number(speedup.toPrecision(3))}× as fast)`,
    reference: `${reference.name} ${showSeconds(reference.seconds)}`,
    met: speedup >= target.leastSpeedup,
  };
}

/** As `speedRow`, for a figure that has no target. */
export function comparisonRow(
  measure: string,
  seconds: number,
  name: string,
  theirs?: number,
): Row {
  const row = speedRow(measure, seconds, { name, seconds: theirs }, { text: '', leastSpeedup: 0 });
  return { ...row, met: undefined };
}

/** Prints a Markdown table, which the manual can take as it is. */
export function printTable(title: string, rows: readonly Row[]): void {
  const verdict = (met?: boolean) => (met === undefined ? '' : met ? 'yes' : 'NO');
  const cells = [
    ['Measure', 'module-device', 'Reference', 'Target', 'Met'],
    ...rows.map((row) => [
      row.measure,
      row.ours,
      row.reference ?? '',
      row.target,
      verdict(row.met),
    ]),
  ];
  const widths = cells[0].map((_, column) => Math.max(...cells.map((row) => row[column].length)));
  cells.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );

  console.log(`\n## ${title}\n`);
  for (const row of cells) {
    console.log(`| ${row.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`);
  }
}
