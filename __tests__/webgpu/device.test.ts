/** What sets the WebGPU device apart. The tests that every device passes are in the other folders. */
import { randomBytes } from 'node:crypto';
import {
  bestDevice,
  cuda,
  device,
  dispatchModel,
  emptyCache,
  inferDeviceMap,
  Linear,
  memoryStats,
  ones,
  OutOfMemoryError,
  randn,
  Sequential,
  shareTensors,
  synchronize,
  tensor,
  warmUp,
  webgpu,
  WebGpuError,
  zeros,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import type { WebGpuBackend } from '../../src/runtime/webgpu/backend';
import type { WordKind } from '../../src/runtime/webgpu/compute';
import { KERNELS } from '../../src/runtime/webgpu/kernels';
import { openWebGpu } from '../../src/runtime/webgpu/provider';
import { expectClose } from '../support/close';
import { describeWebGpu, trackAllocated } from '../support/devices';
import { thrownBy } from '../support/modules';
import { outputOf } from '../support/programs';

const CPU = device('cpu');

const queueOf = () => (openWebGpu() as WebGpuBackend).queue;
const bytesOf = (values: Tensor) => Buffer.from(values.cpu().toTypedArray() as Uint8Array);
const makeModel = () => new Sequential(...Array.from({ length: 4 }, () => new Linear(64, 64)));

afterEach(() => jest.restoreAllMocks());

describeWebGpu('the adapter', (gpu) => {
  test('is described, and is the best device only if it is hardware', async () => {
    await warmUp(gpu);
    const { name, isSoftware, totalMemory } = webgpu.getDeviceProperties();
    expect([name.length > 0, totalMemory > 0]).toEqual([true, true]);
    expect(isSoftware).toBe(/llvmpipe|swiftshader|basic-render/i.test(name));
    expect(webgpu.unavailableReason()).toBeUndefined();
    expect(bestDevice('webgpu')).toBe(isSoftware ? CPU : gpu);
  });

  test('is in a device map only if maxMemory names it', () => {
    const placesIn = (map: object) => Object.values(map).map(String);
    expect(placesIn(inferDeviceMap(makeModel()))).not.toContain('webgpu:0');
    const maxMemory = { webgpu: '1MiB' };
    expect(placesIn(inferDeviceMap(makeModel(), { maxMemory }))).toEqual(['webgpu:0']);
  });

  test('refuses what needs an address, PTX or another thread', () => {
    using _simulation = simulateCuda();
    const values = ones([2], { device: gpu });
    expect(() => values.borrow()).toThrow(/webgpu:0, whose memory has no address.*to\('cpu'\)/);
    expect(() => shareTensors(new Map([['values', values]]))).toThrow(/on webgpu:0\. Move it/);
    const ptx =
      '.version 7.0\n.target sm_50\n.address_size 64\n.entry idle(.param .u64 p) { ret; }';
    const launch = () => cuda.loadKernel(ptx, 'idle').launch({ grid: 1, block: 1 }, values);
    expect(launch).toThrow(/webgpu:0/);
  });

  test('refuses a tensor larger than a buffer, and says the limit', () => {
    const { maxTensorBytes } = webgpu.getDeviceProperties();
    const error = thrownBy(() => zeros([maxTensorBytes + 1], { dtype: 'uint8', device: gpu }));
    expect(error).toBeInstanceOf(OutOfMemoryError);
    expect((error as Error).message).toMatch(/No tensor there can be larger than \d/);
  });

  test('refuses an operation on more than 2^31 elements, and stays usable', () => {
    const one = ones([1, 1], { device: gpu });
    const [row, column] = [one.expand([1, 2 ** 16]), one.expand([2 ** 15 + 1, 1])];
    // Nothing may run, so one element can pose as the result, which would take 8 GiB.
    const out = one.view.with([2 ** 15 + 1, 2 ** 16]);
    const multiply = () => KERNELS.matmul?.(queueOf(), [out, column.view, row.view, undefined], []);
    expect(multiply).toThrow(RangeError);
    expect(multiply).toThrow(/at most 2147483648 elements.*needs 2147549184.*slices/);
    expect(one.neg().item()).toBe(-1);
  });

  test('survives a shader that does not compile, with the work before it', () => {
    const sum = ones([2], { device: gpu }).add(2);
    const queue = queueOf();
    const shader = queue.shader('broken', () => ({ operands: {}, code: 'struct Parameters {} ?' }));
    jest.spyOn(KERNELS, 'neg').mockImplementation(() => queue.dispatch(shader, [], [], [1], 0));
    const error = thrownBy(() => sum.neg());
    expect(error).toBeInstanceOf(WebGpuError);
    expect(error).toMatchObject({ code: 'ERR_WEBGPU', deviceLost: false });
    expect(sum.toArray()).toEqual([3, 3]);
  });
});

describeWebGpu('a copy', (gpu) => {
  test('of any bytes at any offset leaves their neighbours alone', () => {
    const expected = randomBytes(16);
    const resident = tensor(expected).to(gpu);
    for (let start = 0; start < 5; start++) {
      for (let end = start + 1; end < start + 10; end++) {
        const written = randomBytes(end - start);
        expected.set(written, start);
        resident.slice(0, start, end).copyFrom(tensor(written));
        expect([bytesOf(resident.slice(0, start, end)), bytesOf(resident)]).toEqual([
          written,
          expected,
        ]);
      }
    }
  });

  test('of several staging buffers, from an odd offset, arrives whole', async () => {
    const sent = randomBytes(5 * 2 ** 20 + 2);
    const resident = zeros([sent.length + 3], { dtype: 'uint8', device: gpu }).slice(0, 3);
    resident.copyFrom(tensor(sent));
    expect(bytesOf(await resident.toAsync(CPU)).equals(sent)).toBe(true);
  });

  test('of more small tensors than one submission holds arrives whole', () => {
    const layers = Array.from({ length: 300 }, () => new Linear(1, 3, { dtype: 'float16' }));
    const model = new Sequential(...layers);
    const values = () => model.parameters().map((parameter) => parameter.toArray());
    const expected = values();
    model.to(gpu).to(CPU);
    expect(values()).toEqual(expected);
  });
});

describeWebGpu('beside a simulated CUDA GPU', (gpu) => {
  test('a model moves there and back, with a cast on the way', async () => {
    using _simulation = simulateCuda();
    const model = makeModel().to('float16');
    const expected = model.parameters().map((parameter) => parameter.toArray());
    await model.to(gpu).to('cuda').toAsync({ device: gpu, dtype: 'float32' });
    expect(model.parameters().map((parameter) => parameter.device)).toEqual(Array(8).fill(gpu));
    expect(model.parameters().map((parameter) => parameter.toArray())).toEqual(expected);
  });

  test('a move that does not fit there rolls back', () => {
    using _simulation = simulateCuda({ memory: '40KiB' });
    const model = makeModel().to(gpu);
    emptyCache(gpu);
    const allocated = trackAllocated(gpu);
    expect(() => model.to('cuda')).toThrow(OutOfMemoryError);
    expect(model.parameters().map((parameter) => parameter.device)).toEqual(Array(8).fill(gpu));
    expect([allocated(), memoryStats('cuda').allocated]).toEqual([0, 0]);
  });

  test.each([
    [{ deviceMap: { 0: 'webgpu', 1: 'cuda', 2: 'webgpu', 3: 'cuda' } }],
    [{ deviceMap: 'auto', maxMemory: { cuda: '40KiB', webgpu: '40KiB', cpu: '1MiB' } }],
  ] as const)('a model is spread over both by %j', async (placing) => {
    using _simulation = simulateCuda();
    const model = makeModel();
    const input = randn([2, 64]);
    const expected = model.forward(input);
    const deviceMap =
      'maxMemory' in placing
        ? inferDeviceMap(model, { maxMemory: placing.maxMemory })
        : placing.deviceMap;
    await dispatchModel(model, deviceMap);
    const devices = model.parameters().map((parameter) => parameter.device);
    expect(devices).toEqual(expect.arrayContaining([gpu, device('cuda')]));
    expectClose(model.forward(input).cpu(), expected);
  });

  test('gradients flow from one to the other', () => {
    using _simulation = simulateCuda();
    const x = tensor([1, 2], { device: gpu });
    x.requiresGrad = true;
    x.mul(x).to('cuda').mul(3).sum().backward();
    expect([x.grad?.device, x.grad?.toArray()]).toEqual([gpu, [6, 12]]);
  });
});

describeWebGpu('the bindings of a shader', (gpu) => {
  const counting = (length: number) => Int32Array.from({ length }, (_, index) => index);

  /** Copies every other word of the source. */
  function copyWords(target: Tensor, to: WordKind, source: Tensor, from: WordKind): void {
    const code = `
      struct Parameters { count: u32 }
      @compute @workgroup_size(1) fn main() {
        for (var i = 0u; i < parameters.count; i++) {
          store_out(i, load_source(2 * i));
        }
      }`;
    const queue = queueOf();
    const shader = queue.shader(`${to} ${from}`, () => ({
      operands: { out: to, source: from },
      code,
    }));
    queue.dispatch(shader, [target.view, source.view], [target.numel], [1], 0);
  }

  test.each([
    ['plain', 'plain'],
    ['atomic', 'plain'],
    ['plain', 'atomic'],
  ] as const)('may overlap, as %s and %s', (to, from) => {
    const values = tensor(counting(20), { device: gpu });
    copyWords(values.slice(0, 1, 4), to, values.slice(0, 8), from);
    expect(values.slice(0, 0, 5).toArray()).toEqual([0, 8, 10, 12, 4]);
  });

  test('may be split, also where they overlap', () => {
    jest.replaceProperty(queueOf(), 'partBytes', 256);
    const values = tensor(counting(250), { device: gpu });
    copyWords(values.slice(0, 50, 140), 'plain', values.slice(0, 70), 'plain');
    const copied = (index: number) => (index >= 50 && index < 140 ? 70 + 2 * (index - 50) : index);
    expect(values.cpu().toTypedArray()).toEqual(counting(250).map(copied));
  });

  test('are refused when there are more than the adapter allows', () => {
    const values = ones([2 ** 16], { device: gpu });
    jest.replaceProperty(queueOf(), 'partBytes', 256);
    expect(() => values.neg()).toThrow(/bindings of 256 B, and webgpu:0 allows \d+.*slices/);
    synchronize(gpu);
  });

  test("reach all of a table larger than lavapipe's 128 MiB", () => {
    using table = zeros([2 ** 15 + 1, 1024]);
    table.slice(0, -1).copyFrom(ones([1, 1024]));
    using resident = table.to(gpu);
    const rows = resident.indexSelect(0, tensor(Int32Array.of(2 ** 15, 5), { device: gpu }));
    expect(rows.sum(1).toArray()).toEqual([1024, 0]);
  });
});

describeWebGpu('a program', () => {
  const run = (program: string, env?: NodeJS.ProcessEnv): unknown =>
    JSON.parse(outputOf(['-e', `const md = require('module-device');${program}`], env));

  test('keeps within MODULE_DEVICE_WEBGPU_MEMORY, and can use all of it', () => {
    const program = `
      const model = new md.Linear(1024, 1024, { bias: false }).to('webgpu');
      try {
        md.ones([1]).to('webgpu');
      } catch ({ name, allocated, free, total }) {
        console.log(JSON.stringify({ name, allocated, free, total, on: model.weight.device }));
      }`;
    expect(run(program, { MODULE_DEVICE_WEBGPU_MEMORY: '4MiB' })).toEqual({
      name: 'OutOfMemoryError',
      allocated: 2 ** 22,
      free: 0,
      total: 2 ** 22,
      on: 'webgpu:0',
    });
  });

  test('is refused in its workers, before and after the main thread has used the device', () => {
    const inWorker = `
      const md = require('module-device');
      const uses = [() => md.ones([1]).to('webgpu'), () => md.warmUp('webgpu')];
      const reasonOf = async (use) => { try { await use(); } catch ({ reason }) { return reason; } };
      Promise.all(uses.map(reasonOf)).then((reasons) => {
        require('node:worker_threads').parentPort.postMessage(reasons);
        for (;;) md.listDevices();
      });`;
    const program = `
      const { Worker } = require('node:worker_threads');
      async function askWorker() {
        const worker = new Worker(${JSON.stringify(inWorker)}, { eval: true });
        const [reasons] = await require('node:events').once(worker, 'message');
        await worker.terminate();
        return reasons;
      }
      (async () => {
        const before = await askWorker();
        const sum = md.ones([2], { device: 'webgpu' }).add(1);
        console.log(JSON.stringify([...before, ...(await askWorker()), sum.toArray()]));
      })();`;
    const refusal = expect.stringMatching(/^Only the main thread can use WebGPU/) as string;
    expect(run(program)).toEqual([refusal, refusal, refusal, refusal, [2, 2]]);
  });

  test('goes on running while warmUp starts the device', () => {
    const program = `
      let turns = 0;
      setInterval(() => turns++, 1).unref();
      Promise.all([md.warmUp('webgpu'), md.warmUp('webgpu')]).then(() => console.log(turns + ''));`;
    expect(run(program)).toBeGreaterThan(5);
  });
});
