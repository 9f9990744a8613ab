/** One AdamW step of a 784-256-10 network at batch 64: forward, loss, backward and update. */
import {
  AdamW,
  crossEntropy,
  cuda,
  Linear,
  manualSeed,
  rand,
  randn,
  ReLU,
  Sequential,
  setNumThreads,
  tidy,
} from 'module-device';
import { comparisonRow, printTable, runPython, speedRow, THREADS, timePerCall } from './harness';

const BATCH_SIZE = 64;
/** With one batch the network would soon have learnt it, and its gradients would be zero. */
const BATCHES = 256;
const STEPS_PER_ROUND = 200;

/** Seconds for each device, with PyTorch's default AdamW and with its fused one. */
type Reference = Partial<Record<string, { eager: number; fused: number }>>;

function timeStep(device: string): number {
  manualSeed(0);
  using model = new Sequential(new Linear(784, 256), new ReLU(), new Linear(256, 10)).to(device);
  using optimizer = new AdamW(model.parameters());
  const batches = Array.from({ length: BATCHES }, () => ({
    features: randn([BATCH_SIZE, 784], { device }),
    labels: rand([BATCH_SIZE], { device }).mul(10).to('int64'),
  }));

  let steps = 0;
  const step = () => {
    const { features, labels } = batches[steps++ % BATCHES];
    optimizer.zeroGrad();
    const loss = crossEntropy(model.forward(features), labels);
    loss.backward();
    optimizer.step();
    // Reading the loss makes a GPU finish the step.
    return loss.item();
  };
  return timePerCall(() => tidy(step), STEPS_PER_ROUND);
}

setNumThreads(THREADS);
const reference = runPython('training.py') as Reference | undefined;
const onCpu = timeStep('cpu');
const measure = 'AdamW step, 784-256-10, batch 64';

const rows = [
  speedRow(
    measure,
    onCpu,
    { name: 'PyTorch eager', seconds: reference?.cpu?.eager },
    { text: '1.5× as fast', leastSpeedup: 1.5 },
  ),
  comparisonRow(measure, onCpu, 'PyTorch with fused=True', reference?.cpu?.fused),
];
if (cuda.isAvailable()) {
  const onGpu = timeStep('cuda');
  rows.push(
    comparisonRow(`${measure}, GPU`, onGpu, 'our CPU', onCpu),
    comparisonRow(`${measure}, GPU`, onGpu, 'PyTorch eager', reference?.cuda?.eager),
    comparisonRow(`${measure}, GPU`, onGpu, 'PyTorch with fused=True', reference?.cuda?.fused),
  );
}
printTable('Training', rows);
