// One rank of a job that checks each collective. The argument is the device of its tensors.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const md = require('module-device');
const { DistributedError, initProcessGroup } = require('module-device/distributed');
const { backendFor } = require('../../../dist/runtime/devices');

const { arange, full, Linear, tensor, zeros } = md;

/** @type {import('module-device/distributed').ProcessGroup} */
let group;
let device;

const byRank = (value) => Array.from({ length: group.size }, (_, rank) => value(rank));
const total = (value) => byRank(value).reduce((sum, each) => sum + each);
const numbers = (values) => values.cpu().to('float64').toArray();
const make = (values, dtype = 'float32') => tensor(values, { dtype, device });

async function reduced(values, op) {
  await group.allReduce(values, { op });
  return numbers(values);
}

async function reductions() {
  const { rank, size } = group;
  for (const dtype of ['float32', 'float64', 'float16', 'bfloat16', 'int32', 'int64']) {
    const own = () => make([rank + 1, -rank, 4], dtype);
    const sums = [total((each) => each + 1), -total((each) => each), 4 * size];
    assert.deepEqual(await reduced(own()), sums, dtype);
    assert.deepEqual((await reduced(own(), 'max')).map(Math.abs), [size, 0, 4], dtype);
    if (dtype.startsWith('int')) continue;
    const means = sums.map((sum) => sum / size);
    assert.deepEqual(await reduced(own(), 'mean'), means, dtype);
  }
  assert.deepEqual(await reduced(make([rank === 1, true, false], 'bool')), [1, 1, 0]);
  assert.deepEqual(await reduced(make([1 + 2 ** -40], 'float64')), [size * (1 + 2 ** -40)]);
  // The sum is too large for float16, and the mean is not.
  assert.deepEqual(await reduced(make([60000], 'float16'), 'mean'), [60000]);
  assert.deepEqual(await reduced(make(2)), 2 * size);
  assert.deepEqual(await reduced(zeros([0], { device })), []);

  const special = make([...byRank((each) => (each === rank ? NaN : 1)), -1 - rank, -Infinity]);
  assert.deepEqual(await reduced(special, 'max'), [...byRank(() => NaN), -1, -Infinity]);
}

async function viewsAndLargeTensors() {
  const grid = full([3, 4], 1, { device });
  await group.allReduce(grid.slice(1, 1, 3));
  await group.allReduce(grid.slice(0, 2, 3), { op: 'max' });
  assert.deepEqual(numbers(grid), Array(3).fill([1, group.size, group.size, 1]));

  // More than one chunk, and not a whole number of them.
  const counting = arange(0, 600_001).to('int32');
  const isEqual = (a, b) => assert.equal(a.cpu().ne(b).sum().item(), 0);
  const large = counting.add(group.rank).to(device);
  const all = await group.allGather(large);
  isEqual(all, md.cat(byRank((rank) => counting.add(rank).unsqueeze(0))));
  await group.broadcast(large, 1);
  isEqual(large, counting.add(1));
  await group.allReduce(large);
  isEqual(large, counting.add(1).mul(group.size));
}

async function broadcastsAndGathers() {
  const { rank, size } = group;
  for (const dtype of ['float32', 'uint8', 'float8_e4m3fn', 'uint64']) {
    const values = make([[rank, 2, 3]], dtype);
    const all = await group.allGather(values.transpose(0, 1));
    assert.deepEqual([all.dtype, all.device], [dtype, device]);
    const expected = byRank((each) => [[each], [2], [3]]);
    assert.deepEqual(numbers(all), expected);
    await group.broadcast(values, size - 1);
    assert.deepEqual(numbers(values), [[size - 1, 2, 3]]);
  }
  assert.deepEqual((await group.allGather(zeros([0, 2], { device }))).shape, [size, 0, 2]);

  const build = (seed) => {
    md.manualSeed(seed);
    const model = new md.Sequential(new Linear(3, 4), new md.BatchNorm1d(4));
    model.forward(md.randn([5, 3]));
    return model.to(device);
  };
  const model = build(rank);
  await group.broadcastModule(model);
  const valuesOf = (each) => [...each.stateDict().values()].map(numbers);
  assert.deepEqual(valuesOf(model), valuesOf(build(0)));
}

async function gradients() {
  const { rank, size } = group;
  const parameter = (length, dtype) => new md.Parameter(zeros([length], { dtype, device }));
  const [everywhere, half, large] = [parameter(3), parameter(2, 'bfloat16'), parameter(300_000)];
  const [onOneRank, nowhere, frozen] = [parameter(2), parameter(2), parameter(2)];
  frozen.requiresGrad = false;
  const parameters = [everywhere, nowhere, half, large, onOneRank, frozen, everywhere];

  const step = async () => {
    onOneRank.grad = undefined;
    md.tidy(() => {
      for (const each of [everywhere, half, large]) each.grad = full(each.shape, rank).to(device);
      if (rank === 1) onOneRank.grad = make([size, 2 * size]);
    });
    await group.averageGradients(parameters);
  };
  await step();
  await step();

  const mean = (size - 1) / 2;
  assert.deepEqual(numbers(everywhere.grad), [mean, mean, mean]);
  assert.deepEqual(numbers(half.grad), [mean, mean]);
  assert.equal(large.grad.cpu().ne(mean).sum().item(), 0);
  assert.deepEqual(numbers(onOneRank.grad), [1, 2]);
  assert.deepEqual([nowhere.grad, frozen.grad], [undefined, undefined]);
  await group.averageGradients([]);
}

/** The most memory that averaging takes beyond what is in use, on the device or on the host. */
async function bytesToAverage(parameters) {
  const places = [device, md.device('cpu')];
  for (const place of places) backendFor(place).resetPeakMemory();
  const before = places.map((place) => md.memoryStats(place).allocated);
  await group.averageGradients(parameters);
  return Math.max(...places.map((place, at) => md.memoryStats(place).peakAllocated - before[at]));
}

async function memoryOfBuckets() {
  const withGradients = (count, length, dtype) =>
    Array.from({ length: count }, () => {
      const parameter = new md.Parameter(zeros([length], { dtype, device }));
      parameter.grad = full([length], group.rank, { dtype, device });
      return parameter;
    });

  const small = withGradients(2, 50_000, 'float32');
  await group.averageGradients(small);
  assert.ok((await bytesToAverage(small)) < 200_000, 'the buckets are reused');

  const halves = withGradients(3, 2 ** 18, 'bfloat16');
  assert.ok((await bytesToAverage(halves)) < 2 * 2 ** 20, 'large halves are cast one at a time');
  const mean = (group.size - 1) / 2;
  for (const { grad } of halves) assert.equal(grad.cpu().ne(mean).sum().item(), 0);
}

async function callsThatOverlap() {
  const [first, second, disposed] = [make([1]), make([2]), make([3])];
  await Promise.all([group.allReduce(first), group.broadcast(second), group.allReduce(first)]);
  assert.deepEqual([first.item(), second.item()], [group.size ** 2, 2]);

  const losing = group.allReduce(disposed);
  disposed.dispose();
  await losing;

  const layer = new Linear(1, 1, { device });
  md.noGrad(() => layer.weight.copyFrom(make([[group.rank + 1]])));
  const moving = group.broadcast(layer.weight);
  layer.to('float16');
  await moving;
  assert.equal(layer.weight.item(), 1);
}

/** Rank 1 answers only after the others' timers have run, which they cannot if a call blocks. */
async function eventLoopRuns() {
  await group.barrier();
  if (group.rank === 1) await sleep(300);
  let hasTicked = group.rank === 1;
  setImmediate(() => (hasTicked = true));
  await group.allReduce(make([1]));
  assert.ok(hasTicked);
}

/** Rank 1 differs. Every rank is told, nothing changes, and the group goes on. */
async function mismatches() {
  const refuses = (usual, odd, message) =>
    assert.rejects(group.rank === 1 ? odd() : usual(), (error) => {
      assert.ok(error instanceof DistributedError);
      assert.equal(error.reason, 'mismatch');
      assert.match(error.message, message);
      return true;
    });
  const ones = make([1, 1]);
  const reduce = () => group.allReduce(ones);

  await refuses(reduce, () => group.barrier(), /rank 0 called allReduce.*rank 1 called barrier/);
  await refuses(reduce, () => group.allReduce(make([1])), /float32\[2\].*rank 1.*float32\[1\]/);
  await refuses(reduce, () => group.allReduce(make([1, 1], 'int32')), /float32\[2\].*int32\[2\]/);
  await refuses(reduce, () => group.allReduce(ones, { op: 'max' }), /'sum'.*'max'/);
  await refuses(
    () => group.broadcast(ones, 0),
    () => group.broadcast(ones, 1),
    /\], 0\).*\], 1\)/,
  );
  const layer = (inputs, bias = true) => new Linear(inputs, 2, { device, bias });
  await refuses(
    () => group.broadcastModule(layer(3)),
    () => group.broadcastModule(layer(4)),
    /weight as float32\[2, 3\].*rank 1.*weight as float32\[2, 4\]/,
  );
  await refuses(
    () => group.averageGradients(layer(3).parameters()),
    () => group.averageGradients(layer(3, false).parameters()),
    /parameter 1 as float32\[2\].*rank 1.*no more tensors/,
  );

  const expected = group.rank === 1 ? TypeError : /rank 1 failed in allReduce .*expected a Tensor/;
  await assert.rejects(group.allReduce(group.rank === 1 ? [1, 1] : ones), expected);
  assert.deepEqual(await reduced(ones), [group.size, group.size]);
}

async function main(kind) {
  const warnings = [];
  process.on('warning', ({ code }) => warnings.push(code));
  group = await initProcessGroup({ timeoutMs: 100_000 });
  const isOnCpu = kind === 'cpu' || (kind === 'mixed' && group.rank === 0);
  device = isOnCpu ? md.device('cpu') : kind === 'webgpu' ? md.device(kind) : group.device;

  await reductions();
  await viewsAndLargeTensors();
  await broadcastsAndGathers();
  await gradients();
  await memoryOfBuckets();
  await callsThatOverlap();
  await eventLoopRuns();
  await mismatches();
  await group.close();
  await assert.rejects(group.barrier(), { reason: 'closed' });
  await assert.rejects(initProcessGroup(), /MPI starts only once/);

  const { rank, size, localRank } = group;
  console.log(JSON.stringify({ rank, size, localRank, device: String(device), warnings }));
}

void main(process.argv[2]);
