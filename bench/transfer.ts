/** The transfer path: driver calls for many small tensors, event-loop stalls, and upload speed. */
import { cuda, Module, ModuleList, ones, Parameter } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { median, printTable, runPython, showSeconds, speedRow, type Row } from './harness';

const GIB_IN_TENSORS = { count: 256, elements: 2 ** 20 };
const ROUNDS = 5;

class Weight extends Module {
  readonly weight: Parameter;

  constructor(elements: number) {
    super();
    using values = ones([elements]);
    this.weight = new Parameter(values);
  }
}

function buildModel({ count, elements }: { count: number; elements: number }): Module {
  return new ModuleList(Array.from({ length: count }, () => new Weight(elements)));
}

/** Only the simulator counts driver calls. The counts are the same on any driver. */
function driverCallRows(): Row[] {
  using simulation = simulateCuda();
  using model = buildModel({ count: 1000, elements: 1024 });

  return ['cuda', 'cpu'].map((target) => {
    const before = simulation.stats();
    model.to(target);
    const after = simulation.stats();
    const copies = after.uploads + after.downloads - before.uploads - before.downloads;
    const waits = after.synchronizations - before.synchronizations;
    return {
      measure: `Driver calls to move 1,000 × 4 KiB to ${target}`,
      ours: `${copies} copies, ${waits} waits`,
      target: 'at most 16 of each',
      met: copies <= 16 && waits <= 16,
    };
  });
}

/** The longest gap between turns of the event loop, from the call to its resolution, in seconds. */
async function longestStall(start: () => Promise<unknown>): Promise<number> {
  let longest = 0;
  let lastTurn = performance.now();
  const turn = () => {
    const now = performance.now();
    longest = Math.max(longest, now - lastTurn);
    lastTurn = now;
  };
  const timer = setInterval(turn, 1);
  await start();
  turn();
  clearInterval(timer);
  return longest / 1000;
}

async function stallRows(): Promise<Row[]> {
  using simulation = cuda.isAvailable() ? undefined : simulateCuda({ memory: '2GiB' });
  using model = buildModel(GIB_IN_TENSORS);

  const stalls = { cuda: [] as number[], cpu: [] as number[] };
  for (let round = 0; round < ROUNDS; round++) {
    stalls.cuda.push(await longestStall(() => model.toAsync('cuda')));
    stalls.cpu.push(await longestStall(() => model.toAsync('cpu')));
  }
  return Object.entries(stalls).map(([target, seconds]) => ({
    measure: `Longest stall, 1 GiB \`toAsync('${target}')\`${simulation ? ', simulator' : ''}`,
    ours: `${showSeconds(Math.max(...seconds))}, worst of ${ROUNDS}`,
    target: 'under 20 ms',
    met: Math.max(...seconds) < 0.02,
  }));
}

function uploadRows(): Row[] {
  const measure = 'Upload of a 1 GiB model';
  if (!cuda.isAvailable()) {
    const target = "2× PyTorch's speed, 90% of a pinned copy's";
    return [{ measure, ours: 'not measured: needs a real GPU', target }];
  }

  using model = buildModel(GIB_IN_TENSORS);
  const times = Array.from({ length: ROUNDS + 1 }, () => {
    const start = performance.now();
    model.cuda();
    const seconds = (performance.now() - start) / 1000;
    model.cpu();
    return seconds;
  });
  const seconds = median(times.slice(1));
  const reference = runPython('upload.py') as { model?: number; pinned?: number } | undefined;
  const torch = { name: 'PyTorch', seconds: reference?.model };
  const pinned = { name: 'Pinned copy', seconds: reference?.pinned };
  return [
    speedRow(measure, seconds, torch, { text: '2× as fast', leastSpeedup: 2 }),
    speedRow(measure, seconds, pinned, { text: '0.9× as fast', leastSpeedup: 0.9 }),
  ];
}

async function main(): Promise<void> {
  printTable('Transfers', [...driverCallRows(), ...(await stallRows()), ...uploadRows()]);
}

void main();
