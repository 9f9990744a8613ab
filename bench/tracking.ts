/** What it costs to know where a model is, and to move one that needs no copying. */
import { Linear, Module, module_device, ModuleList, type Device } from 'module-device';
import {
  median,
  printTable,
  runPython,
  showSeconds,
  speedRow,
  timePerCall,
  type Row,
} from './harness';

@module_device
class Stack extends Module {
  declare readonly device: Device;
  readonly layers: ModuleList<Linear>;

  constructor(tensors: number) {
    super();
    this.layers = new ModuleList(Array.from({ length: tensors / 2 }, () => new Linear(4, 4)));
  }
}

interface Reference {
  deviceRead: number;
  noOp: number;
  toMeta: Record<string, number>;
}

function timeDeviceRead(tensors: number): number {
  using model = new Stack(tensors);
  return timePerCall(() => model.device, 200_000);
}

function timeNoOp(): number {
  using model = new Stack(10_000);
  return timePerCall(() => model.to('cpu'), 10_000);
}

/** Each round needs a model of its own, since there is no way back from `meta`. */
function timeToMetaPerTensor(tensors: number, rounds = 15): number {
  const times = Array.from({ length: rounds }, () => {
    using model = new Stack(tensors);
    const start = performance.now();
    model.to('meta');
    return (performance.now() - start) / 1000 / tensors;
  });
  return median(times);
}

function flatnessRow(measure: string, small: number, large: number): Row {
  return {
    measure,
    ours: `${showSeconds(large)} / ${showSeconds(small)} = ${(large / small).toFixed(2)}`,
    target: 'flat (under 1.5)',
    met: large / small < 1.5,
  };
}

const reference = runPython('tracking.py') as Reference | undefined;
const asFast = { text: 'at least as fast', leastSpeedup: 1 };
const [readLarge, readSmall] = [10_000, 10].map(timeDeviceRead);
const [metaLarge, metaSmall] = [10_000, 1000].map((tensors) => timeToMetaPerTensor(tensors));
// A model of 1,000 tensors fits in a core's cache. Between two that do not, the algorithm shows.
const metaHuge = timeToMetaPerTensor(100_000, 5);
const lightning = { name: 'Lightning', seconds: reference?.deviceRead };
const torch = (seconds: number | undefined) => ({ name: 'PyTorch', seconds });

printTable('Tracking', [
  speedRow('`device` read, 10,000 tensors', readLarge, lightning, asFast),
  flatnessRow('`device` read, 10,000 against 10 tensors', readSmall, readLarge),
  speedRow('No-op `to`, 10,000 tensors', timeNoOp(), torch(reference?.noOp), {
    text: '100× as fast',
    leastSpeedup: 100,
  }),
  speedRow("`to('meta')` per tensor, 1,000", metaSmall, torch(reference?.toMeta[1000]), asFast),
  speedRow("`to('meta')` per tensor, 10,000", metaLarge, torch(reference?.toMeta[10_000]), asFast),
  flatnessRow("`to('meta')` per tensor, 10,000 against 1,000", metaSmall, metaLarge),
  flatnessRow("`to('meta')` per tensor, 100,000 against 10,000", metaLarge, metaHuge),
]);
