/** `writes`, halves and structures by value, and what a launch does to gradients. */
import { cuda, noGrad, ones, tensor, zeros } from 'module-device';
import { describeEachCudaGpu } from '../support/devices';
import { PTX_HEADER } from '../support/ptx';
import { useWarnings } from '../support/warnings';

type LoadKernelOptions = Parameters<typeof cuda.loadKernel>[2];

const ONE_THREAD = { grid: 1, block: 1 };

let kernelCount = 0;

/** Stores %r0 through its first parameter. Each has a new name, as a warning comes once a name. */
function kernelOf(second: string, body: string, options?: LoadKernelOptions) {
  const name = `k${kernelCount++}`;
  const ptx = `${PTX_HEADER}
    .visible .entry ${name}(.param .u64 out, .param ${second}) {
      .reg .b16 %h; .reg .b32 %r<2>; .reg .b64 %rd<4>;
      ${body}
      ld.param.u64 %rd0, [out]; cvta.to.global.u64 %rd1, %rd0; st.global.u32 [%rd1], %r0;
      ret;
    }`;
  return cuda.loadKernel(ptx, name, options);
}

const copyKernel = (options?: LoadKernelOptions) =>
  kernelOf(
    '.u64 source',
    'ld.param.u64 %rd2, [source]; cvta.to.global.u64 %rd3, %rd2; ld.global.u32 %r0, [%rd3];',
    options,
  );

const LOAD_16_BITS = 'ld.param.b16 %h, [value]; cvt.u32.u16 %r0, %h;';

describeEachCudaGpu('an argument by value', (gpu) => {
  function received(kernel: ReturnType<typeof kernelOf>, value: number | Uint8Array) {
    const out = zeros([1], { device: gpu, dtype: 'int32' });
    kernel.launch(ONE_THREAD, out, value);
    return out.item();
  }

  test.each([
    [3, 0x4200, 0x4040],
    [-0, 0x8000, 0x8000],
    [0.1, 0x2e66, 0x3dcd],
    [65_519, 0x7bff, 0x4780],
    [65_520, 0x7c00, 0x4780],
    [-1e300, 0xfc00, 0xff80],
    [Infinity, 0x7c00, 0x7f80],
    [NaN, 0x7fff, 0x7fff],
    [2 ** -24, 1, 0x3380],
    [2 ** -25, 0, 0x3300],
    [2 ** -133, 0, 1],
    [1 + 2 ** -11, 0x3c00, 0x3f80],
    [1 + 2 ** -11 + 2 ** -40, 0x3c01, 0x3f80],
    [1 + 3 * 2 ** -8, 0x3c0c, 0x3f82],
  ])('%d is rounded to a half or a bfloat16', (value, half, bfloat16) => {
    const declared = '.align 2 .b8 value[2]';
    expect(received(kernelOf(declared, LOAD_16_BITS), value)).toBe(half);
    expect(received(kernelOf(declared, LOAD_16_BITS, { bfloat16: [1] }), value)).toBe(bfloat16);
  });

  test('of 16 plain bits is an integer unless it is listed as a bfloat16', () => {
    expect(received(kernelOf('.b16 value', LOAD_16_BITS), 3)).toBe(3);
    expect(received(kernelOf('.b16 value', LOAD_16_BITS, { bfloat16: [1] }), 3)).toBe(0x4040);
  });

  test('that is a structure takes exactly its bytes, also from inside a larger buffer', () => {
    const kernel = kernelOf('.align 8 .b8 value[16]', 'ld.param.u32 %r0, [value+12];');
    const bytes = new Uint8Array(Int32Array.of(0, 1, 2, 3, -4).buffer);
    expect(received(kernel, bytes.subarray(4))).toBe(-4);
    expect(() => received(kernel, bytes)).toThrow(/has 20 bytes.*has 16/);
    expect(() => received(kernel, 1)).toThrow('Pass a Uint8Array of 16 bytes');
  });

  test('that is a structure of two bytes is no half', () => {
    const bytes = Uint8Array.of(1, 2);
    const pair = kernelOf('.align 1 .b8 value[2]', 'ld.param.u8 %r0, [value+1];');
    expect(received(pair, bytes)).toBe(2);
    expect(() => received(pair, 1)).toThrow('Pass a Uint8Array of 2 bytes');
    expect(received(kernelOf('.align 2 .b8 value[2]', LOAD_16_BITS), bytes)).toBe(0x0201);
  });

  test.each([
    [{ writes: 0 }, 'Give an array'],
    [{ writes: [2] }, 'has 2 parameters'],
    [{ writes: [-1] }, 'at least 0'],
    [{ writes: [1] }, 'is not a pointer'],
    [{ bfloat16: [0] }, 'is not a 16-bit value'],
    [{ write: [0] }, "unknown option 'write'"],
  ])('is checked against the options %j', (options, message) => {
    expect(() => kernelOf('.u32 value', '', options as LoadKernelOptions)).toThrow(message);
  });
});

describeEachCudaGpu('a launch among gradients', (gpu) => {
  const warnings = useWarnings();

  function leaf() {
    const x = tensor([3], { device: gpu });
    x.requiresGrad = true;
    return x;
  }

  test('counts as a write only to what `writes` lists', () => {
    const kernel = copyKernel({ writes: [0] });
    const [x, y] = [leaf(), leaf()];
    const [xLoss, yLoss] = [x.mul(x).sum(), y.mul(y).sum()];
    noGrad(() => kernel.launch(ONE_THREAD, y, x));
    xLoss.backward();
    expect(x.grad?.item()).toBe(6);
    expect(() => yLoss.backward()).toThrow('was overwritten');
    expect(warnings()).toEqual([]);
  });

  test('warns once that it records no gradient', () => {
    const kernel = copyKernel({ writes: [0] });
    const out = zeros([1], { device: gpu });
    kernel.launch(ONE_THREAD, out, ones([1], { device: gpu }));
    expect(warnings()).toEqual([]);
    kernel.launch(ONE_THREAD, out, leaf());
    kernel.launch(ONE_THREAD, out, leaf());
    expect(out.item()).toBe(3);
    expect(warnings()).toEqual([
      expect.stringMatching(/^MODULE_DEVICE_NO_GRADIENT: .*argument 2.*defineOperation.*noGrad/),
    ]);
  });

  describe.each([undefined, { writes: [0] }])('with the options %j', (options) => {
    test('may read a computed tensor under noGrad', () => {
      const computed = leaf().mul(2);
      noGrad(() => copyKernel(options).launch(ONE_THREAD, zeros([1], { device: gpu }), computed));
      expect(warnings()).toEqual([]);
    });

    test('warns of a write into a computed tensor, even under noGrad', () => {
      const computed = leaf().mul(2);
      noGrad(() => copyKernel(options).launch(ONE_THREAD, computed, ones([1], { device: gpu })));
      expect(warnings()).toEqual([expect.stringMatching(/NO_GRADIENT: .*argument 1.*old values/)]);
    });
  });
});
