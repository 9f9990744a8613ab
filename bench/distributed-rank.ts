/** One rank of the job that bench/distributed.ts starts. Rank 0 prints its times as JSON. */
import {
  crossEntropy,
  Linear,
  manualSeed,
  rand,
  randn,
  ReLU,
  Sequential,
  setNumThreads,
  SGD,
  tidy,
  zeros,
} from 'module-device';
import { initProcessGroup, type ProcessGroup } from 'module-device/distributed';
import type { JobPlan, JobTimes } from './distributed';
import { medianOf } from './harness';

const plan = JSON.parse(process.argv[2]) as JobPlan;

function timePerCall(action: () => Promise<void>, calls: number): Promise<number> {
  return medianOf(async () => {
    const start = performance.now();
    for (let call = 0; call < calls; call++) await action();
    return (performance.now() - start) / 1000 / calls;
  }, plan.rounds);
}

async function timeSteps(group: ProcessGroup): Promise<Pick<JobTimes, 'step' | 'stepAlone'>> {
  manualSeed(group.rank);
  const { widths, batchSize } = plan;
  const linears = widths.slice(1).map((width, at) => new Linear(widths[at], width));
  const model = new Sequential(...linears.flatMap((layer) => [new ReLU(), layer]).slice(1));
  await group.broadcastModule(model);
  const optimizer = new SGD(model.parameters(), { lr: plan.learningRate });
  const features = randn([batchSize, widths[0]]);
  const labels = rand([batchSize])
    .mul(widths[widths.length - 1])
    .to('int64');

  const run = async (isShared: boolean) => {
    optimizer.zeroGrad();
    tidy(() => crossEntropy(model.forward(features), labels).backward());
    if (isShared) await group.averageGradients(model.parameters());
    optimizer.step();
  };
  const step = await timePerCall(() => run(true), plan.steps);
  return { step, stepAlone: await timePerCall(() => run(false), plan.steps) };
}

async function main(): Promise<void> {
  setNumThreads(1);
  await using group = await initProcessGroup();
  const timeAllReduce = (bytes: number, calls: number) => {
    const values = zeros([bytes / 4]);
    return timePerCall(() => group.allReduce(values), calls);
  };
  const times: JobTimes = {
    small: await timeAllReduce(plan.smallBytes, plan.smallCalls),
    large: await timeAllReduce(plan.largeBytes, 1),
    ...(await timeSteps(group)),
  };
  if (group.rank === 0) console.log(JSON.stringify(times));
}

void main();
