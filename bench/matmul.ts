/** A large float32 product, against the fastest library at hand. */
import { cuda, randn, setNumThreads } from 'module-device';
import { comparisonRow, median, printTable, runPython, speedRow, THREADS, timeOn } from './harness';

const SIDE = 1024;
const MEASURE = `${SIDE}³ matmul`;

/** The sides take turns, since a shared machine's speed drifts by more than they differ. */
const TURNS = 7;

/** Seconds, by the library's name. */
type References = Record<string, number>;

function timeOurs(device: string): number {
  using a = randn([SIDE, SIDE], { device });
  using b = randn([SIDE, SIDE], { device });
  return timeOn(device, () => a.matmul(b), 10);
}

function timeReferences(device: string): References | undefined {
  return runPython('matmul.py', [`${SIDE}`, device]) as References | undefined;
}

/** The library with the lowest median. */
function fastestOf(turns: readonly References[]): { name: string; seconds: number | undefined } {
  const libraries = Object.keys(turns.at(0) ?? {}).map((name) => ({
    name,
    seconds: median(turns.map((turn) => turn[name])),
  }));
  const fastest = libraries.sort((a, b) => a.seconds - b.seconds).at(0);
  return fastest ?? { name: '', seconds: undefined };
}

setNumThreads(THREADS);
const ours: number[] = [];
const theirs: References[] = [];
for (let turn = 0; turn < TURNS; turn++) {
  ours.push(timeOurs('cpu'));
  const references = timeReferences('cpu');
  if (!references) break;
  theirs.push(references);
}

const cpu = median(ours);
const target = { text: '90% of the fastest library', leastSpeedup: 0.9 };
printTable('Matmul on the CPU', [speedRow(MEASURE, cpu, fastestOf(theirs), target)]);

if (cuda.isAvailable()) {
  const gpu = timeOurs('cuda');
  printTable(`Matmul on ${cuda.getDeviceProperties().name}`, [
    comparisonRow(MEASURE, gpu, 'Our CPU back end', cpu),
    comparisonRow(MEASURE, gpu, 'PyTorch on this GPU', timeReferences('cuda')?.PyTorch),
  ]);
}
