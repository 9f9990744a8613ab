// Uses the library from worker threads, and ends them in awkward ways.
const { once } = require('node:events');
const { isMainThread, parentPort, Worker, workerData } = require('node:worker_threads');
const { Linear, ones, Sequential } = require('module-device');

function largeModel() {
  return new Sequential(...Array.from({ length: 8 }, () => new Linear(1024, 1024)));
}

const jobs = {
  async compute() {
    const model = new Linear(64, 64, { bias: false });
    model.weight.copyFrom(ones([1]));
    for (const target of ['cuda', 'cpu', 'cuda']) await model.toAsync(target);
    globalThis.survivor = model;
    parentPort.postMessage(
      model
        .forward(ones([1, 64]).cuda())
        .sum()
        .item(),
    );
  },

  async moveForever() {
    const model = largeModel();
    const onProgress = () => parentPort.postMessage('moving');
    for (;;) await (await model.toAsync('cuda')).toAsync('cpu', { onProgress });
  },
};

async function start(job) {
  const worker = new Worker(__filename, { workerData: job });
  const [message] = await once(worker, 'message');
  return { worker, message };
}

const scenarios = {
  async three() {
    const started = await Promise.all(['compute', 'compute', 'compute'].map(start));
    return started.map(({ message }) => message);
  },

  async terminate() {
    const resident = [];
    for (let round = 0; round < 8; round++) {
      await (await start('moveForever')).worker.terminate();
      resident.push(process.memoryUsage.rss());
    }
    return resident.at(-1) - resident[1];
  },

  async exit() {
    const leave = () => setImmediate(() => process.exit(7));
    await largeModel().cuda().toAsync('cpu', { onProgress: leave });
  },
};

if (isMainThread)
  scenarios[process.argv[2]]().then((result) => console.log(JSON.stringify(result)));
else jobs[workerData]();
