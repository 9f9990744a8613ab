// Runs one case on a Vulkan driver that fails on demand. A lost device lasts to the end of the
// process, so each case has its own.
const assert = require('node:assert/strict');
const driver = require('./faulty-driver');
const md = require('module-device');
const { openWebGpu } = require('../../dist/runtime/webgpu/provider');

const MIB = 2 ** 20;
const gpu = md.device('webgpu');

const FULL = {
  name: 'OutOfMemoryError',
  code: 'ERR_OUT_OF_MEMORY',
  device: gpu,
  message: /The driver refused it.*set MODULE_DEVICE_WEBGPU_MEMORY/,
};
const LOST = { name: 'WebGpuError', code: 'ERR_WEBGPU', deviceLost: true };

/** Layers of 16 MiB. */
function makeModel(layers) {
  const layer = () => new md.Linear(2048, 2048, { bias: false });
  return new md.Sequential(...Array.from({ length: layers }, layer));
}

function outputOf(model) {
  const { device } = model.parameters()[0];
  return md.tidy(() => md.noGrad(() => model.forward(md.ones([1, 2048], { device })).toArray()));
}

function assertOn(model, device) {
  for (const parameter of model.parameters()) assert.equal(parameter.device, device);
}

function leaveRoomFor(bytes) {
  md.synchronize(gpu);
  driver.memoryLimit = driver.allocatedBytes + bytes;
}

function loseDeviceAfter(submissions) {
  md.synchronize(gpu);
  driver.losingSubmission = driver.submissions + submissions + 1;
}

/** A move that fails leaves the model as it was, and able to compute. */
async function assertRollsBack(move, error) {
  const model = makeModel(4);
  const expected = outputOf(model);
  await assert.rejects(async () => move(model), error);
  assertOn(model, md.device('cpu'));
  assert.deepEqual(outputOf(model), expected);
  assert.equal(md.memoryStats(gpu).reserved, 0);
}

const CASES = {
  async 'a move to a full device rolls back, and a smaller one then fits'() {
    leaveRoomFor(40 * MIB);
    await assertRollsBack((model) => model.to(gpu), FULL);
    await assertRollsBack((model) => model.toAsync(gpu), FULL);
    assertOn(makeModel(2).to(gpu), gpu);
  },

  'a device with no byte to spare still copies and computes in what it has'() {
    const [a, b] = [md.zeros([5], { device: gpu }), md.zeros([3], { device: gpu, dtype: 'uint8' })];
    leaveRoomFor(0);
    assert.throws(() => md.zeros([8 * MIB], { device: gpu }), FULL);
    a.copyFrom(md.tensor([1, 2, 3, 4, 5]));
    b.copyFrom(md.tensor(Uint8Array.of(7, 8, 9)));
    assert.deepEqual(
      [a.mul(a).toArray(), b.toArray()],
      [
        [1, 4, 9, 16, 25],
        [7, 8, 9],
      ],
    );
  },

  'a full device takes back garbage and the cache'() {
    leaveRoomFor(100 * MIB);
    for (let size = 12; size < 22; size += 2) md.ones([size * MIB]).to(gpu);
    assert.ok(md.memoryStats(gpu).peakAllocated <= 100 * MIB);
  },

  'emptyCache gives memory back to the driver'() {
    md.synchronize(gpu);
    const before = driver.allocatedBytes;
    md.zeros([16 * MIB], { device: gpu }).dispose();
    assert.ok(driver.allocatedBytes >= before + 64 * MIB);
    md.emptyCache(gpu);
    md.synchronize(gpu);
    assert.ok(driver.allocatedBytes < before + 16 * MIB);
  },

  async 'a move rolls back when the device is lost half way'() {
    loseDeviceAfter(10);
    await assertRollsBack((model) => model.to(gpu), LOST);
  },

  async 'so does an asynchronous one'() {
    loseDeviceAfter(10);
    await assertRollsBack((model) => model.toAsync(gpu), LOST);
  },

  'a move from a device that is lost half way leaves nothing on the CPU'() {
    const model = makeModel(2).to(gpu);
    const before = md.memoryStats('cpu').allocated;
    loseDeviceAfter(5);
    assert.throws(() => model.to('cpu'), LOST);
    assertOn(model, gpu);
    assert.ok(md.memoryStats('cpu').allocated <= before);
    model.dispose();
    assert.equal(md.memoryStats(gpu).allocated, 0);
  },

  async 'a loss under queued kernels fails every later use, and the CPU goes on'() {
    const x = md.ones([4], { device: gpu });
    loseDeviceAfter(0);
    assert.throws(() => x.add(1).toArray(), { ...LOST, message: /VK_ERROR_DEVICE_LOST/ });
    assert.throws(() => x.add(1), LOST);
    assert.throws(() => md.ones([1]).to(gpu), LOST);
    assert.throws(() => md.synchronize(gpu), LOST);
    await assert.rejects(md.warmUp(gpu), LOST);
    md.emptyCache();
    assert.equal(md.ones([4]).sum().item(), 4);
  },

  'a device that is too full to start is unavailable'() {
    driver.memoryLimit = 1;
    assert.match(md.webgpu.unavailableReason(), /did not start.*(OUT_OF_DEVICE_MEMORY|memory)/);
    assert.throws(() => md.ones([1]).to(gpu), md.DeviceUnavailableError);
  },

  'a thousand launches take few submissions'() {
    const x = md.ones([4], { device: gpu });
    x.add(x).toArray();
    const before = driver.submissions;
    let sum = x;
    for (let step = 0; step < 1000; step++) sum = sum.add(x);
    assert.equal(sum.toArray()[0], 1001);
    // Each time that this thread pauses for a millisecond, what it has queued is submitted.
    assert.ok(driver.submissions - before <= 100, `${driver.submissions - before} submissions`);
  },

  'long launches do not share a submission, which a system would take for a hang'() {
    const x = md.ones([64], { device: gpu });
    x.add(x).toArray();
    openWebGpu().queue.mostWork = 1;
    const before = driver.submissions;
    for (let step = 0; step < 100; step++) x.add(x);
    md.synchronize(gpu);
    assert.ok(driver.submissions - before >= 100, `${driver.submissions - before} submissions`);
  },

  'an adapter that is reported as hardware is the best device, but only when asked for'() {
    driver.posesAsHardware = 1;
    assert.equal(md.webgpu.getDeviceProperties().isSoftware, false);
    assert.equal(md.bestDevice('cuda:99', 'webgpu'), gpu);
    assert.notEqual(md.bestDevice(), gpu);
  },
};

if (process.argv.length === 2) console.log(JSON.stringify(Object.keys(CASES)));
else Promise.resolve(CASES[process.argv[2]]()).then(() => console.log('done'));
