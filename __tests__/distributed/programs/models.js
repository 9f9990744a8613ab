// One rank of a job on GPUs, with models whose weights are not all plain. The argument is a folder.
const assert = require('node:assert/strict');
const md = require('module-device');
const { initProcessGroup } = require('module-device/distributed');

const WIDTH = 32;

/** @type {import('module-device/distributed').ProcessGroup} */
let group;

/** An adapter that trains, and a frozen base after it. */
function build(adapterSeed, baseSeed = adapterSeed) {
  md.manualSeed(adapterSeed);
  const adapter = new md.Linear(WIDTH, WIDTH);
  md.manualSeed(100 + baseSeed);
  const base = new md.Sequential(new md.Linear(WIDTH, WIDTH), new md.Linear(WIDTH, WIDTH));
  for (const parameter of base.parameters()) parameter.requiresGrad = false;
  return { adapter, base, model: new md.Sequential(adapter, base) };
}

function lossOn(model, rank) {
  const [{ device }] = model.parameters();
  const output = model.forward(md.full([1, WIDTH], rank + 1, { device }));
  return output.mul(output).mean();
}

/** The averaged gradient must be that of rank 0's model on every rank's input. */
async function checkGradients({ adapter, base, model }, reference) {
  lossOn(model, group.rank).backward();
  await group.averageGradients(model.parameters());
  for (let rank = 0; rank < group.size; rank++) {
    lossOn(reference.model, rank).div(group.size).backward();
  }
  const expected = reference.adapter.weight.grad.cpu();
  const largest = (values) => Math.max(...values.toArray().flat().map(Math.abs));
  assert.ok(largest(adapter.weight.grad.cpu().sub(expected)) < 1e-4 * largest(expected));
  assert.ok(base.parameters().every(({ grad }) => grad === undefined));
}

async function quantised() {
  const [own, reference] = [build(group.rank), build(0)];
  for (const { base, model } of [own, reference]) {
    md.quantizeModel(base, { format: 'q4_0' });
    model.to(group.device);
  }
  await group.broadcastModule(own.model);
  await checkGradients(own, reference);
}

async function offload({ model }, place, offloadDir) {
  const map = { 0: String(group.device), 1: place };
  await md.dispatchModel(model, map, { trainable: true, offloadDir });
  // Nothing that this fetches may be used after the broadcast.
  md.noGrad(() => lossOn(model, 0));
}

async function offloadedToCpu() {
  const own = build(group.rank);
  await offload(own, 'cpu');
  await group.broadcastModule(own.model);
  await checkGradients(own, build(0));
}

async function offloadedToDisk(folder) {
  const own = build(group.rank, 0);
  await offload(own, 'disk', folder);
  await assert.rejects(group.broadcastModule(own.model), /to disk. Pass only the modules that/);
  await group.broadcastModule(own.adapter);
  await checkGradients(own, build(0));
}

/** The optimizer's float32 copy must not bring back what the broadcast replaced. */
async function masterWeights() {
  const options = { device: group.device, dtype: 'bfloat16' };
  const weight = new md.Parameter(md.full([1], 8 * (group.rank + 1), options));
  const optimizer = new md.SGD([weight], { lr: 1, masterWeights: true });
  weight.grad = md.ones([1], options);
  optimizer.step();
  await group.broadcast(weight);
  optimizer.step();
  assert.equal(weight.item(), 6);
}

async function main(folder) {
  group = await initProcessGroup({ timeoutMs: 100_000 });
  await quantised();
  await offloadedToCpu();
  await offloadedToDisk(folder);
  await masterWeights();
  console.log(JSON.stringify({ rank: group.rank }));
}

void main(process.argv[2]);
