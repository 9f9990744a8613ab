/** Devices, tensors and their operations. */
import assert from 'node:assert/strict';
import * as md from 'module-device';

function same(tensor: md.Tensor, values: md.NestedNumbers): void {
  assert.deepEqual(tensor.toArray(), values);
}

function near(tensor: md.Tensor, value: number, name = ''): void {
  assert.ok(Math.abs(tensor.item() - value) < 1e-5, `${name}: ${tensor.item()} is not ${value}`);
}

function useDevices(): void {
  const specs: md.DeviceLike[] = ['cuda', 'cuda:0', 0, md.device('cuda:0')];
  assert.ok(specs.map(md.device).every((device) => device === md.bestDevice()));
  const gpu: md.Device = md.device(1);
  assert.deepEqual(
    [gpu.type, gpu.index, gpu.toString(), gpu.toJSON()],
    ['cuda', 1, 'cuda:1', 'cuda:1'],
  );
  // On macOS, where 0.1.0 could only refuse it, it now names the WebGPU device.
  if (process.platform !== 'darwin') assert.equal(md.device('mps').type, 'mps');
  md.setNumThreads(2);

  const { cuda } = md;
  assert.deepEqual(
    [cuda.isAvailable(), cuda.unavailableReason(), cuda.deviceCount()],
    [true, undefined, 2],
  );
  assert.equal(cuda.getDeviceProperties(gpu).totalMemory, cuda.memGetInfo(gpu).total);
  const before = cuda.memoryAllocated(gpu);
  cuda.resetPeakMemoryStats(gpu);
  md.empty([256], { device: gpu }).dispose();
  cuda.synchronize();
  assert.equal(cuda.maxMemoryAllocated(gpu), before + 1024);
  assert.ok(cuda.memoryReserved(gpu) > 0);
  cuda.emptyCache();
  assert.ok(cuda.memGetInfo().free > 0);
}

function useCreation(options: md.TensorOptions): void {
  const shape: md.Shape = [1, 2];
  const data: md.TensorData[] = [[[1, 0]], [[true, false]], [[1n, 0n]], new Int32Array([1, 0])];
  for (const values of data) same(md.tensor(values, { ...options, shape }), [[1, 0]]);
  same(md.zeros(shape, options), [[0, 0]]);
  same(md.ones(shape, options), [[1, 1]]);
  same(md.full(shape, 3, options), [[3, 3]]);
  same(md.arange(2, 4, options), [2, 3]);
  assert.equal(md.empty(shape, options).numel, 2);

  md.manualSeed(7);
  near(md.rand([1], options), 0.954597, 'rand');
  near(md.randn([1], options), -0.31603, 'randn');
}

function useArithmetic(options: md.TensorOptions): void {
  const x = md.tensor(0.5, options);
  const unary = {
    neg: -0.5,
    abs: 0.5,
    sqrt: Math.SQRT1_2,
    rsqrt: Math.SQRT2,
    exp: Math.exp(0.5),
    log: -Math.LN2,
    sin: Math.sin(0.5),
    cos: Math.cos(0.5),
    tanh: Math.tanh(0.5),
    sigmoid: 0.622459,
    relu: 0.5,
    silu: 0.31123,
    gelu: 0.345731,
  };
  for (const name of Object.keys(unary) as (keyof typeof unary)[])
    near(x[name](), unary[name], name);
  const approximation: md.GeluOptions = { approximate: 'tanh' };
  near(x.gelu(approximation), 0.345714);

  const binary = {
    add: 2.5,
    sub: -1.5,
    mul: 1,
    div: 0.25,
    maximum: 2,
    minimum: 0.5,
    pow: 0.25,
    eq: 0,
    ne: 1,
    lt: 1,
    le: 1,
    gt: 0,
    ge: 0,
  };
  for (const name of Object.keys(binary) as (keyof typeof binary)[]) {
    near(x[name](2), binary[name], name);
    near(x[name](md.tensor(2, options)), binary[name], name);
  }
}

function useMatrices(options: md.TensorOptions): void {
  const m = md.arange(1, 5, options).reshape([2, 2]);
  const row = (tensor: md.Tensor) => tensor.reshape([-1]);
  const keepDim: md.ReduceOptions = { keepDim: true };
  same(row(m.matmul(m)), [7, 10, 15, 22]);
  same(m.sum(0, keepDim), [[4, 6]]);
  same(m.mean(1), [1.5, 3.5]);
  same(m.max(), 4);
  same(m.argmax(1), [1, 1]);
  near(m.softmax(0).max(), 0.880797);
  near(m.logSoftmax().max(), -0.313262);
  same(row(m.transpose(0, 1).contiguous()), [1, 3, 2, 4]);
  same(row(m.permute([1, 0]).clone()), [1, 3, 2, 4]);
  same(m.slice(0, 1, 2).squeeze(0).unsqueeze(0).expand([1, 2]), [[3, 4]]);
  same(m.indexSelect(0, md.tensor([1], { ...options, dtype: 'int64' })), [[3, 4]]);
  same(row(m.maskedFill(m.gt(2), 0)), [1, 2, 0, 0]);
  same(row(md.where(m.gt(2), m, 9)), [9, 9, 3, 4]);
  assert.deepEqual(md.cat([m, m], 1).shape, [2, 4]);
  same(row(m.detach().copyFrom(md.tensor(5))), [5, 5, 5, 5]);
}

async function useMoves(): Promise<void> {
  using x = md.ones([4]);
  const targets: md.MoveTarget[] = ['cuda:1', 1, { device: 1, dtype: 'float16' }];
  for (const target of targets) assert.equal(x.to(target).device.index, 1);
  assert.deepEqual(x.cuda(1).to('int32').cpu().toTypedArray(), new Int32Array([1, 1, 1, 1]));
  assert.match(x.toString(), /float32/);

  const seen: md.TransferProgress[] = [];
  const options: md.TransferOptions = {
    signal: new AbortController().signal,
    onProgress: (progress) => seen.push(progress),
  };
  same(await x.toAsync('cuda', options), [1, 1, 1, 1]);
  assert.deepEqual(seen.at(-1), { bytes: 16, totalBytes: 16 });

  const moved = md.toDevice({ list: [x], map: new Map([['x', x]]), count: 1 }, 'cuda');
  assert.deepEqual([moved.list[0].device.type, moved.map.get('x')?.device.type], ['cuda', 'cuda']);

  const inner: md.Tensor[] = [];
  same(
    md.tidy(() => {
      inner.push(md.keep(x.mul(2)), x.mul(3));
      return x.sum();
    }),
    4,
  );
  same(inner[0].sum(), 8);
  assert.throws(() => inner[1].sum(), md.DisposedError);
}

const FILL_PTX = `
.version 8.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 out, .param .f32 value, .param .u64 index) {
  .reg .b64 %rd<5>;
  .reg .f32 %f<2>;
  ld.param.u64 %rd1, [out];
  ld.param.f32 %f1, [value];
  ld.param.u64 %rd2, [index];
  cvta.to.global.u64 %rd3, %rd1;
  shl.b64 %rd2, %rd2, 2;
  add.s64 %rd4, %rd3, %rd2;
  st.global.f32 [%rd4], %f1;
  ret;
}`;

function useCustomKernel(): void {
  const kernel: md.CustomKernel = md.cuda.loadKernel(FILL_PTX, 'fill');
  const geometry: md.LaunchGeometry = { grid: [1, 1], block: 1, sharedBytes: 0 };
  const out = md.zeros([2], { device: 'cuda' });
  kernel.launch(geometry, out, 2.5, 1n);
  same(out, [0, 2.5]);
}

export async function useTensors(): Promise<void> {
  useDevices();
  for (const device of ['cpu', 'cuda']) {
    for (const use of [useCreation, useArithmetic, useMatrices]) use({ device, dtype: 'float32' });
  }
  await useMoves();
  useCustomKernel();
}
