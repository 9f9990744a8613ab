/** WGSL has only 32-bit types, so casts are done on the bits. These compare every byte. */
import { empty, tensorFromBytes, tidy, type AnyDType, type Device } from 'module-device';
import { DTYPES, sizeOf } from '../../src/core/dtype';
import { launch } from '../../src/runtime/launch';
import { describeWebGpuKernels, expectSameAsCpu, fraction } from '../support/kernels';

/** Words with runs of equal bits, which include ties, carries, subnormals, infinities and NaNs. */
function edgeWords(): number[] {
  const runs = new Set<number>();
  for (let high = 0; high < 32; high++) {
    for (let low = 0; low <= high; low++) runs.add((2 ** (high + 1) - 2 ** low) >>> 0);
  }
  return [0, ...runs].flatMap((run) => [run, run ^ 0x43000000, run ^ 0x3f800001, ~run]);
}

/** Every element of a narrow dtype, and the edges of a wide one. */
function patternsOf(dtype: AnyDType): Uint8Array {
  const size = sizeOf(dtype);
  if (size === 1) return new Uint8Array(256).map((_, at) => at);
  if (size === 2) return new Uint8Array(new Uint16Array(65_536).map((_, at) => at).buffer);
  const lows = size === 4 ? [[]] : [[0], [1], [0x400], [0x10000000], [0x30000000], [0xffffffff]];
  const words = edgeWords().flatMap((high) => lows.flatMap((low) => [...low, high]));
  return new Uint8Array(new Uint32Array(words).buffer);
}

function castBytes(bytes: Uint8Array, from: AnyDType, to: AnyDType, device: Device | 'cpu') {
  return tidy(() => {
    const source = tensorFromBytes(bytes, { dtype: from, shape: [bytes.length / sizeOf(from)] });
    const out = empty(source.shape, { dtype: to, device });
    launch('copy', [out.view, source.to(device).view]);
    return Buffer.from(out.toBytes());
  });
}

describeWebGpuKernels('casts', (gpu) => {
  test.each(DTYPES)('of %s give the bytes that the CPU does', (from) => {
    const bytes = patternsOf(from);
    const differing = DTYPES.filter(
      (to) => !castBytes(bytes, from, to, gpu).equals(castBytes(bytes, from, to, 'cpu')),
    );
    expect(differing).toEqual([]);
  });

  test.each(['uint8', 'float16'] as const)('leave the rest of a word of %s alone', (dtype) => {
    for (const offset of [0, 1, 2, 3]) {
      for (const stride of [1, 2, 3]) {
        const out = { dtype, shape: [201], strides: [stride], offset };
        const source = { dtype, shape: [201], offset: 3 - offset, value: fraction };
        expectSameAsCpu({ kernel: 'copy', operands: [out, source] });
      }
    }
  });

  test.each(DTYPES)('take any number to %s', (dtype) => {
    for (const value of [-0, NaN, -Infinity, 2 ** 63, -(2 ** 31) - 1, 2 ** 53 + 2, 65_519.999]) {
      expectSameAsCpu({
        kernel: 'copy',
        operands: [
          { dtype, shape: [1] },
          { dtype, value },
        ],
      });
    }
  });

  test.each([0.1, -7, -1e-300, 2 ** 53 - 9, -Infinity, NaN])(
    'count in float64 from %d',
    (start) => {
      const operands = [{ dtype: 'float64' as const, shape: [70] }];
      expectSameAsCpu({ kernel: 'arange', operands, scalars: [start] });
    },
  );
});
