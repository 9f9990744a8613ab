/** WebGPU against jax-js and tfjs, on the same Dawn and adapter. Each reads its result back. */
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import path from 'node:path';
import { ones, webgpu, type Tensor } from 'module-device';
import { AS_FAST, median, speedRow, type Benchmark, type Row, type SpeedTarget } from './harness';
import { roundsOf, settings, sized } from './settings';

const PEERS = ['jax-js', 'tfjs'];
const PEER_FOLDER = path.join(settings.root, 'bench', 'webgpu-peers');
const ADDS = sized(1000, 3);

/** The first half of them only warm up the compilers. */
const ROUNDS = 2 * roundsOf(4);

interface Work {
  readonly name: 'adds' | 'matmul';
  readonly title: string;
  /** Both operands are squares of ones with this side. */
  readonly size: number;
  readonly target: SpeedTarget;
  run(a: Tensor, b: Tensor): Tensor;
}

/** The seconds of each round after the first, and the result's last element. */
interface Timing {
  times: number[];
  last: number;
}

function timeOurs(work: Work): Timing {
  using a = ones([work.size, work.size], { device: 'webgpu' });
  using b = ones([work.size, work.size], { device: 'webgpu' });
  const run = () => {
    using result = work.run(a, b);
    using onHost = result.cpu();
    return Number(onHost.toTypedArray().at(-1));
  };
  const last = run();
  const times = Array.from({ length: ROUNDS }, () => {
    const start = performance.now();
    run();
    return (performance.now() - start) / 1000;
  });
  return { times, last };
}

function timePeer(library: string, { name, size }: Work): Timing {
  const request = JSON.stringify({ library, work: name, size, adds: ADDS, rounds: ROUNDS });
  const program = path.join(PEER_FOLDER, 'measure.js');
  return JSON.parse(execFileSync(process.execPath, [program, request]).toString()) as Timing;
}

function installedPeers(): string[] {
  if (existsSync(path.join(PEER_FOLDER, 'node_modules'))) return PEERS;
  console.error('For the references on WebGPU, run `npm install --prefix bench/webgpu-peers`.');
  return [];
}

/** The sides take turns, since a shared machine's speed drifts. */
function measure(work: Work): Row[] {
  if (!webgpu.isAvailable()) return [{ measure: `${work.title}, WebGPU`, ours: 'no adapter' }];

  const ours: number[] = [];
  const peers = new Map(installedPeers().map((library) => [library, [] as number[]]));
  for (let turn = 0; turn < roundsOf(3); turn++) {
    const { times, last } = timeOurs(work);
    ours.push(...times.slice(ROUNDS / 2));
    for (const [library, all] of peers) {
      const theirs = timePeer(library, work);
      if (theirs.last !== last) throw new Error(`${library} gave ${theirs.last}, not ${last}.`);
      all.push(...theirs.times.slice(ROUNDS / 2));
    }
  }

  const { name, isSoftware } = webgpu.getDeviceProperties();
  const title = `${work.title}, WebGPU on ${name}${isSoftware ? ' (software, not a GPU)' : ''}`;
  const references = [...peers].map(([library, times]) => [library, median(times)] as const);
  if (references.length === 0) return [speedRow(title, median(ours), ['', undefined])];
  return references.map((reference) => speedRow(title, median(ours), reference, work.target));
}

function addRepeatedly(a: Tensor, b: Tensor): Tensor {
  let sum = a.add(b);
  for (let count = 1; count < ADDS; count++) {
    using previous = sum;
    sum = previous.add(b);
  }
  return sum;
}

const WORK: readonly Work[] = [
  {
    name: 'adds',
    title: '1,000 adds of 16 elements',
    size: 4,
    target: { text: 'at most half the time', leastSpeedup: 2 },
    run: addRepeatedly,
  },
  {
    name: 'matmul',
    title: '512³ matmul',
    size: sized(512, 16),
    target: AS_FAST,
    run: (a, b) => a.matmul(b),
  },
];

export const webGpu: Benchmark[] = WORK.map((work) => ({
  name: `webgpu/${work.name}`,
  run: () => measure(work),
}));
