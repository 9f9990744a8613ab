import fs from 'node:fs';
import path from 'node:path';
import {
  cuda,
  CudaError,
  DeviceMismatchError,
  DeviceUnavailableError,
  DisposedError,
  empty,
  noGrad,
  ones,
  tensor,
  zeros,
  type LaunchGeometry,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachCudaGpu, describeEachGpu, useSimulation } from '../support/devices';

const SWIGLU = fs.readFileSync(path.join(__dirname, '../../examples/kernels/swiglu.ptx'), 'utf8');
const ONE_THREAD = { grid: 1, block: 1 };

function kernelOf(parameters: string, body: string, directives = '') {
  const ptx = `
    .version 8.0
    .target sm_50
    .address_size 64
    .file 1 "test.cu"
    // .entry test(.param .u32 decoy) {
    .visible .entry test(${parameters}) ${directives}
    {
      .reg .b32 %r<8>;
      .reg .b64 %rd<8>;
      .reg .f32 %f;
      .reg .f64 %fd;
      ${body}
      ret;
    }`;
  return cuda.loadKernel(ptx, 'test');
}

/** Stores its second argument through its first. */
function echo(type: string, register: string) {
  return kernelOf(
    `.param .u64 out, .param .${type} value`,
    `ld.param.u64 %rd0, [out];
     ld.param.${type} ${register}, [value];
     st.global.${type} [%rd0], ${register};`,
  );
}

describeEachCudaGpu('a custom kernel', (gpu) => {
  test('runs between other operations, on a view that starts inside its storage', () => {
    const out = zeros([5], { device: gpu });
    const gate = tensor([0, 50, -50], { device: gpu });
    const up = ones([3], { device: gpu }).mul(2);
    cuda
      .loadKernel(SWIGLU, 'swiglu')
      .launch({ grid: 2, block: 2 }, out.slice(0, 1, 4), gate, up, 3);
    expect(out.add(1).toArray()).toEqual([1, 1, 101, 1, 1]);
  });

  test.each([
    ['u8', '%r0', 'uint8', 255],
    ['u16', '%r0', 'int16', -300],
    ['u32', '%r0', 'int32', -(2 ** 31)],
    ['u64', '%rd1', 'int64', -(2n ** 62n) - 1n],
    ['f32', '%f', 'float32', -1.5],
    ['f64', '%fd', 'float64', 0.1],
  ] as const)('gets a .%s exactly', (type, register, dtype, value) => {
    const out = zeros([1], { device: gpu, dtype });
    echo(type, register).launch(ONE_THREAD, out, value);
    expect(out.cpu().toTypedArray()[0]).toBe(value);
  });

  test('gets null for an empty tensor', () => {
    const out = ones([1], { device: gpu, dtype: 'int64' });
    echo('u64', '%rd1').launch(ONE_THREAD, out, empty([0], { device: gpu }));
    expect(out.item()).toBe(0);
  });

  test('gets its geometry and shared memory', () => {
    const sizes = ['%nctaid.x', '%nctaid.y', '%nctaid.z', '%ntid.x', '%ntid.y', '%ntid.z'];
    const stores = [...sizes, '%dynamic_smem_size'].map(
      (size, at) => `mov.u32 %r0, ${size}; st.global.u32 [%rd0+${4 * at}], %r0;`,
    );
    const kernel = kernelOf('.param .u64 out', `ld.param.u64 %rd0, [out]; ${stores.join('\n')}`);
    const out = zeros([7], { device: gpu, dtype: 'int32' });
    kernel.launch({ grid: [2, 3], block: [4, 5, 6], sharedBytes: 128 }, out);
    expect(out.toArray()).toEqual([2, 3, 1, 4, 5, 6, 128]);
  });

  test('makes backward() refuse a saved value that it may have changed', () => {
    const x = ones([1], { device: gpu });
    x.requiresGrad = true;
    const loss = x.mul(x).sum();
    noGrad(() => echo('f32', '%f').launch(ONE_THREAD, x, 5));
    expect(() => loss.backward()).toThrow('was overwritten');
  });

  test("that does not compile gives the compiler's log, and the device stays usable", () => {
    expect(() => kernelOf('', 'frobnicate.u32 %r0;')).toThrow(CudaError);
    expect(() => kernelOf('', 'frobnicate.u32 %r0;')).toThrow(/frobnicate/);
    expect(() => cuda.loadKernel('__global__ void f() {}', 'f')).toThrow(CudaError);
    expect(ones([1], { device: gpu }).item()).toBe(1);
  });
});

/** Takes `begin` in %rd0 and a second 64-bit parameter in %rd1, and follows only the first. */
function kernelUsingSecond(use: string) {
  return kernelOf(
    '.param .u64 begin, .param .u64 second',
    `.reg .pred %p;
     ld.param.u64 %rd0, [begin];
     ld.param.u64 %rd1, [second];
     ${use}
     st.global.u32 [%rd0], 1;`,
  );
}

describeEachCudaGpu('a 64-bit parameter of a custom kernel', (gpu) => {
  test.each([
    ['compared with a pointer', 'setp.lt.u64 %p, %rd0, %rd1;'],
    ['compared with a moving pointer', 'add.s64 %rd2, %rd0, 4; setp.ge.u64 %p, %rd2, %rd1;'],
    [
      'compared, in PTX with line numbers',
      '.loc 1 2 3\n add.s64 %rd2, %rd0, 4;\n .loc 1 3 3\n setp.ge.u64 %p, %rd2, %rd1;',
    ],
    ['compared with null', 'setp.eq.s64 %p, %rd1, 0;'],
    ['tested for its alignment', 'rem.u64 %rd2, %rd1, 12;'],
    ['subtracted from', 'sub.s64 %rd2, %rd1, %rd0; setp.lt.s64 %p, %rd2, 1;'],
    [
      'hashed, and followed at an offset',
      'mul.lo.s64 %rd2, %rd1, 31; add.s64 %rd3, %rd1, 4; ld.global.u32 %r0, [%rd3];',
    ],
  ])('takes a tensor if it is only %s', (_, use) => {
    const out = zeros([2], { device: gpu, dtype: 'int32' });
    kernelUsingSecond(use).launch(ONE_THREAD, out, out);
    expect(out.toArray()).toEqual([1, 0]);
  });

  test.each([
    ['bounds an index', 'mov.u32 %r0, %tid.x; cvt.u64.u32 %rd2, %r0; setp.ge.u64 %p, %rd2, %rd1;'],
    ['is compared with a constant', 'setp.lt.s64 %p, %rd1, 1;'],
    ['is a stride', 'shl.b64 %rd2, %rd1, 2; add.s64 %rd3, %rd0, %rd2; ld.u32 %r0, [%rd3];'],
  ])('refuses a tensor if it %s', (_, use) => {
    const out = zeros([2], { device: gpu, dtype: 'int32' });
    const kernel = kernelUsingSecond(use);
    expect(() => kernel.launch(ONE_THREAD, out, out)).toThrow(/Pass a whole number/);
    kernel.launch(ONE_THREAD, out, 1);
    expect(out.toArray()).toEqual([1, 0]);
  });

  test('that is declared as bits and loaded as a double gets a double', () => {
    const out = zeros([1], { device: gpu, dtype: 'float64' });
    const body = 'ld.param.u64 %rd0, [out]; ld.param.f64 %fd, [value]; st.global.f64 [%rd0], %fd;';
    kernelOf('.param .u64 out, .param .b64 value', body).launch(ONE_THREAD, out, 2);
    expect(out.item()).toBe(2);
  });
});

describeEachGpu(
  'a custom kernel with two GPUs',
  () => {
    test('runs on the GPU of its tensors', () => {
      const out = zeros([1], { device: 'cuda:1' });
      echo('f32', '%f').launch(ONE_THREAD, out, 7);
      expect(out.item()).toBe(7);
    });

    test.each(['cuda:1', 'cpu'])('refuses one tensor on %s', (other) => {
      const [x, stray] = [ones([1], { device: 'cuda:0' }), ones([1], { device: other })];
      const kernel = cuda.loadKernel(SWIGLU, 'swiglu');
      expect(() => kernel.launch(ONE_THREAD, x, x, stray, 1)).toThrow(DeviceMismatchError);
    });
  },
  2,
);

describe('what a custom kernel refuses', () => {
  const simulation = useSimulation();

  function expectRefusal(
    action: () => unknown,
    type: new (...args: never[]) => Error,
    text: RegExp,
  ) {
    const { launches } = simulation().stats();
    expect(action).toThrow(type);
    expect(action).toThrow(text);
    expect(simulation().stats().launches).toBe(launches);
  }

  test('a wrong argument', () => {
    const kernel = cuda.loadKernel(SWIGLU, 'swiglu');
    const x = ones([2, 2], { device: 'cuda' });
    const gone = x.detach();
    gone.dispose();
    const host = ones([4]);
    for (const [args, type, text] of [
      [[x, x, x], TypeError, /expected 4 arguments.*tensor, tensor, tensor, integer/],
      [[x, x, x, 4, 4], TypeError, /not 5/],
      [[x, 4, x, 4], TypeError, /argument 2 is 4.*Pass a tensor/],
      [[x, x, x, x], TypeError, /argument 4.*Pass a whole number/],
      [[x, x, x, 1.5], TypeError, /argument 4 is 1.5/],
      [[x, x, x, '4'], TypeError, /argument 4 is '4'/],
      [[x, x, x, 2n ** 64n], RangeError, /64 bits/],
      [[x, x.transpose(0, 1), x, 4], TypeError, /argument 2.*contiguous\(\)/],
      [[x, gone, x, 4], DisposedError, /disposed/],
      [[host, host, host, 4], TypeError, /on cpu.*cuda\(\)/],
    ] as const) {
      expectRefusal(() => kernel.launch(ONE_THREAD, ...(args as unknown as number[])), type, text);
    }
    for (const value of [2 ** 32, -(2 ** 31) - 1]) {
      expectRefusal(() => echo('u32', '%r0').launch(ONE_THREAD, x, value), RangeError, /32 bits/);
    }
    expectRefusal(() => echo('f32', '%f').launch(ONE_THREAD, x, x), TypeError, /Pass a number/);
  });

  test('a number for a parameter that is marked as a pointer', () => {
    const kernel = kernelOf('.param .u64 .ptr .align 1 out', '');
    expectRefusal(() => kernel.launch(ONE_THREAD, 0), TypeError, /a pointer/);
  });

  test.each([
    [undefined, TypeError, /grid is undefined/],
    [{ grid: 1 }, TypeError, /block is undefined/],
    [{ grid: [1, 1, 1, 1], block: 1 }, TypeError, /one to three/],
    [{ grid: 1.5, block: 1 }, TypeError, /grid.x must be a whole number/],
    [{ grid: 0, block: 1 }, RangeError, /grid.x must be at least 1/],
    [{ grid: [1, 65_536], block: 1 }, RangeError, /grid.y.*at most 65535/],
    [{ grid: 1, block: [1, 1, 65] }, RangeError, /block.z.*at most 64/],
    [{ grid: 1, block: [32, 33] }, RangeError, /threads in a block.*at most 1024/],
    [{ ...ONE_THREAD, sharedBytes: -1 }, RangeError, /sharedBytes/],
    [{ ...ONE_THREAD, shared_bytes: 4 }, TypeError, /Write 'sharedBytes'/],
  ])('the geometry %j', (geometry, type, text) => {
    expectRefusal(() => kernelOf('', '').launch(geometry as LaunchGeometry), type, text);
  });

  test('a block beyond its launch bounds', () => {
    const kernel = kernelOf('', '', '.maxntid 64, 2, 1');
    kernel.launch({ grid: 1, block: 128 });
    expectRefusal(() => kernel.launch({ grid: 1, block: 129 }), RangeError, /at most 128/);
  });

  test('a source that it cannot use', () => {
    const bytes = Buffer.from(SWIGLU) as unknown as string;
    expectRefusal(() => cuda.loadKernel(SWIGLU, 'swish'), TypeError, /only swiglu.*extern "C"/);
    expectRefusal(() => cuda.loadKernel(bytes, 'swiglu'), TypeError, /'utf8'/);
    expectRefusal(() => cuda.loadKernel('swiglu.ptx', 'swiglu'), TypeError, /file's name/);
  });

  test('a machine with no GPU', () => {
    using _none = simulateCuda({ devices: 0 });
    expect(() => cuda.loadKernel(SWIGLU, 'swiglu')).toThrow(DeviceUnavailableError);
  });
});
