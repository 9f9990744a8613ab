/** Loading checkpoints: speed against Python's safetensors, host memory, and growth with tensors. */
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import {
  cuda,
  Linear,
  loadModel,
  loadSafetensors,
  ModuleList,
  saveModel,
  setNumThreads,
  withEmptyWeights,
  type Module,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { median, printTable, runPython, showSeconds, speedRow, THREADS, type Row } from './harness';

const MIB = 2 ** 20;
const GIB_MODEL = { layers: 256, width: 1024 };
const ROUNDS = 5;

/** Time per tensor may differ by this factor, for caches and noise. Quadratic growth would give 10. */
const MOST_GROWTH = 1.5;

/** In seconds. */
interface Reference {
  first: number;
  repeated: number;
}

function build({ layers, width }: { layers: number; width: number }): Module {
  const layer = () => new Linear(width, width, { bias: false });
  return new ModuleList(Array.from({ length: layers }, layer));
}

async function save(size: typeof GIB_MODEL, file: string): Promise<void> {
  using model = build(size);
  await saveModel(model, file);
}

/** The median of the rounds, after one to warm up. */
async function medianOf(round: () => number | Promise<number>, rounds = ROUNDS): Promise<number> {
  const results: number[] = [];
  for (let count = 0; count <= rounds; count++) results.push(await round());
  return median(results.slice(1));
}

async function timeLoadModel(size: typeof GIB_MODEL, file: string): Promise<number> {
  using model = withEmptyWeights(() => build(size));
  const start = performance.now();
  await loadModel(model, file);
  return (performance.now() - start) / 1000;
}

async function timeLoadSafetensors(file: string): Promise<number> {
  const start = performance.now();
  const tensors = await loadSafetensors(file);
  const seconds = (performance.now() - start) / 1000;
  for (const tensor of tensors.values()) tensor.dispose();
  return seconds;
}

async function addedHostBytes(file: string): Promise<number> {
  using simulation = cuda.isAvailable() ? undefined : simulateCuda({ memory: '2GiB' });
  using model = withEmptyWeights(() => build(GIB_MODEL));
  // The context takes host memory whatever is loaded, so it is made first.
  cuda.memGetInfo();

  const before = process.memoryUsage.rss();
  await loadModel(model, file, { device: 'cuda' });
  const peak = process.resourceUsage().maxRSS * 1024;
  // A simulated GPU keeps the weights in host memory.
  return peak - before - (simulation ? cuda.memoryAllocated() : 0);
}

const MEASURES = {
  loadSafetensors: timeLoadSafetensors,
  loadModel: (file: string) => timeLoadModel(GIB_MODEL, file),
  addedHostBytes,
};
type Measure = keyof typeof MEASURES;

/** For a first load, and for the peak of resident memory, which cannot be reset. */
function inNewProcess(measure: Measure, file: string): number {
  return Number(execFileSync(process.execPath, [__filename, measure, file], { encoding: 'utf8' }));
}

/** Both sides are timed in the same two ways, since a repeated load may reuse the last one's memory. */
async function speedRows(file: string): Promise<Row[]> {
  const python = runPython('checkpoint.py', [file, `${ROUNDS}`]) as Reference | undefined;
  const target = { text: 'at least as fast; aim for 2×', leastSpeedup: 1 };
  const row = (measure: string, seconds: number, theirs: number | undefined) =>
    speedRow(measure, seconds, { name: '`load_file` and `clone`', seconds: theirs }, target);

  const rows: Row[] = [];
  for (const name of ['loadSafetensors', 'loadModel'] as const) {
    const first = await medianOf(() => inNewProcess(name, file));
    const repeated = await medianOf(() => MEASURES[name](file));
    rows.push(
      row(`\`${name}\`, 1 GiB to the CPU, in a new process`, first, python?.first),
      row(`\`${name}\`, 1 GiB to the CPU, repeated`, repeated, python?.repeated),
    );
  }
  return rows;
}

function hostMemoryRow(file: string): Row {
  const bytes = inNewProcess('addedHostBytes', file);
  return {
    measure: `Host memory added by loading 1 GiB to a${cuda.isAvailable() ? '' : ' simulated'} GPU`,
    ours: `${Math.round(bytes / MIB)} MiB at the peak`,
    target: 'under 128 MiB',
    met: bytes < 128 * MIB,
  };
}

async function growthRow(file: string): Promise<Row> {
  const secondsPerTensor = async (layers: number) => {
    const size = { layers, width: 16 };
    await save(size, file);
    return (await medianOf(() => timeLoadModel(size, file), 9)) / layers;
  };
  // The larger goes first, so that the smaller is not slowed by code that is yet to be compiled.
  const large = await secondsPerTensor(10_000);
  const small = await secondsPerTensor(1000);
  return {
    measure: '`loadModel` per tensor, at 1,000 and 10,000',
    ours: `${showSeconds(small)} and ${showSeconds(large)}`,
    target: `linear: within ${MOST_GROWTH}×`,
    met: large <= small * MOST_GROWTH,
  };
}

async function runSuite(): Promise<void> {
  const folder = mkdtempSync(path.join(tmpdir(), 'module-device-bench-'));
  const file = path.join(folder, 'model.safetensors');
  try {
    await save(GIB_MODEL, file);
    const rows = [...(await speedRows(file)), hostMemoryRow(file), await growthRow(file)];
    printTable('Checkpoints, from the page cache', rows);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

async function main([measure, file]: string[]): Promise<void> {
  setNumThreads(THREADS);
  if (file) console.log(await MEASURES[measure as Measure](file));
  else await runSuite();
}

void main(process.argv.slice(2));
