import {
  appendFileSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { pathToFileURL } from 'node:url';
import { DeviceUnavailableError, loadSafetensors, OutOfMemoryError } from 'module-device';
import { expectNoLeaks, simulateCuda } from 'module-device/testing';
import { locateCheckpoint } from '../../src/safetensors/open-checkpoint';
import { Tensor } from '../../src/tensor/tensor';
import { describeEachDevice } from '../support/devices';
import { testWith } from '../support/system';
import {
  entry,
  floatBytes,
  rawFile,
  refusalOf,
  useFolder,
  valuesOf,
  vectorFile,
} from '../support/files';

const at = useFolder();

function load(bytes: Buffer | string, options?: Parameters<typeof loadSafetensors>[1]) {
  writeFileSync(at('a.safetensors'), bytes);
  return loadSafetensors(at('a.safetensors'), options);
}

const W = entry('F32', [2], 0, 8);
const W_BYTES = floatBytes(1.5, -2);

describeEachDevice('loadSafetensors', (device) => {
  test.each([
    ['F32', 'float32', new Float32Array([1.5, -2]), [1.5, -2]],
    ['F64', 'float64', new Float64Array([0.1, -2]), [0.1, -2]],
    ['F16', 'float16', new Uint16Array([0x3e00, 0xc000]), [1.5, -2]],
    ['BF16', 'bfloat16', new Uint16Array([0x3fc0, 0xc000]), [1.5, -2]],
    ['I64', 'int64', new BigInt64Array([2n ** 40n, -2n]), [2 ** 40, -2]],
    ['I32', 'int32', new Int32Array([70000, -2]), [70000, -2]],
    ['I16', 'int16', new Int16Array([300, -2]), [300, -2]],
    ['I8', 'int8', new Int8Array([100, -2]), [100, -2]],
    ['U8', 'uint8', new Uint8Array([200, 2]), [200, 2]],
    ['BOOL', 'bool', new Uint8Array([1, 0]), [1, 0]],
  ])('reads %s as %s', async (name, dtype, elements, expected) => {
    const header = { w: entry(name, [1, 2], 0, elements.byteLength) };
    const w = (await load(rawFile(header, Buffer.from(elements.buffer)), { device })).get('w');
    expect([w?.dtype, w?.device, w?.toArray()]).toEqual([dtype, device, [expected]]);
  });

  test('reads empty tensors and scalars', async () => {
    const header = { empty: entry('F32', [0, 3], 0, 0), scalar: entry('F32', [], 0, 4) };
    const loaded = await load(rawFile(header, floatBytes(4.25)), { device });
    expect(loaded.get('empty')?.shape).toEqual([0, 3]);
    expect(loaded.get('empty')?.device).toBe(device);
    expect(loaded.get('scalar')?.toArray()).toBe(4.25);
  });

  test.each([0, 1, 2, 3])('reads data that starts %i bytes further on', async (padding) => {
    const file = rawFile(JSON.stringify({ w: W }) + ' '.repeat(padding), W_BYTES);
    expect(valuesOf(await load(file, { device }))).toEqual({ w: [1.5, -2] });
  });

  test('casts floating-point tensors on the way, and no others', async () => {
    const data = Buffer.concat([W_BYTES, Buffer.from(new Int32Array([70001]).buffer)]);
    const file = rawFile({ w: W, ids: entry('I32', [1], 8, 12) }, data);
    const loaded = await load(file, { device, dtype: 'bfloat16' });
    expect([...loaded.values()].map(({ dtype }) => dtype)).toEqual(['bfloat16', 'int32']);
    expect(valuesOf(loaded)).toEqual({ w: [1.5, -2], ids: [70001] });
  });
});

describe('a valid file', () => {
  test('may have null metadata, or no tensor', async () => {
    const file = rawFile({ __metadata__: null, w: W }, W_BYTES);
    expect(valuesOf(await load(file))).toEqual({ w: [1.5, -2] });
    expect((await load(rawFile({}))).size).toBe(0);
  });

  test("gives its keys in the header's order, whatever they are", async () => {
    const keys = ['b', '10', '2', '__proto__', 'a "quoted": {key}\\', 'é😀', ''];
    const members = keys.map((key, index) => {
      const end = 4 * (keys.length - index);
      return `${JSON.stringify(key)}:${JSON.stringify(entry('F32', [], end - 4, end))}`;
    });
    const loaded = await load(rawFile(`{${members.join()}}`, floatBytes(6, 5, 4, 3, 2, 1, 0)));
    expect([...loaded].map(([key, value]) => [key, value.item()])).toEqual(
      keys.map((key, index) => [key, index]),
    );
  });

  test('is not taken for a pickle because its header has 640 bytes', async () => {
    const file = rawFile(JSON.stringify({ w: W }).padEnd(0x280), W_BYTES);
    expect(valuesOf(await load(file))).toEqual({ w: [1.5, -2] });
  });

  test('can be named by a file: URL', async () => {
    writeFileSync(at('a b.safetensors'), vectorFile({ w: [1] }));
    const loaded = await loadSafetensors(pathToFileURL(at('a b.safetensors')));
    expect(valuesOf(loaded)).toEqual({ w: [1] });
  });

  test('gives shapes and no data on meta', async () => {
    const w = (await load(vectorFile({ w: [1, 2] }), { device: 'meta' })).get('w');
    expect(w?.shape).toEqual([2]);
    expect(() => w?.toArray()).toThrow(/has no data/);
  });

  test('takes no memory from a GPU that it does not fit', async () => {
    using _simulation = simulateCuda({ memory: '4MiB' });
    const half = 3 * 2 ** 20;
    const header = { a: entry('U8', [half], 0, half), b: entry('U8', [half], half, 2 * half) };
    await expectNoLeaks(() =>
      expect(load(rawFile(header, Buffer.alloc(2 * half)), { device: 0 })).rejects.toThrow(
        OutOfMemoryError,
      ),
    );
  });
});

describe('a bad file is refused with its real cause', () => {
  const pair = (a: object, b: object) => rawFile({ a, b }, floatBytes(1, 2, 3));
  const bytes = (text: string) => Buffer.from(text.padEnd(64, '\0'), 'latin1');
  const one = JSON.stringify(entry('F32', [], 0, 4));

  test.each<[string, Buffer | string]>([
    ['the file is truncated: it is empty', ''],
    ['the file is truncated: it has 3 bytes', Buffer.from([9, 0, 0])],
    ['the file is truncated: it has 20 bytes', rawFile({ w: W }, W_BYTES).subarray(0, 20)],
    ['the file is truncated', rawFile({ w: W }, W_BYTES.subarray(0, 7))],
    ['the file is truncated', rawFile({ w: entry('U8', [2 ** 45], 0, 2 ** 45) })],
    ['a Git LFS pointer: run git lfs pull', 'version https://git-lfs.github.com/spec/v1\noid sha'],
    ['an HTML error page', '\n<!DOCTYPE html><html><body>401</body></html>'],
    ['an HTML error page', '<html>'],
    ['text that starts \'{"error":"Not found"}\'', '{"error":"Not found"}'],
    ['a PyTorch zip checkpoint, not safetensors', bytes('PK\x03\x04')],
    ['a Python pickle', bytes('\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.')],
    ['a Python pickle', bytes('\x80\x04\x95\x05')],
    ['a GGUF file', bytes('GGUF\x03')],
    ['an HDF5 file', bytes('\x89HDF\r\n\x1a\n')],
    ['the header is over the 100 MB limit', bytes('\xff'.repeat(8) + '{}')],
    ['the header is not valid JSON', Buffer.alloc(64)],
    ['the header is not valid JSON', rawFile('{"w":')],
    ['the header is not valid JSON in UTF-8', rawFile(Buffer.from('{"\xff":1}', 'latin1'))],
    ['the header is not a JSON object', rawFile('[{"a":1}]')],
    ['the duplicate key w', rawFile(`{"w":${one},"\\u0077":${one}}`, floatBytes(1))],
    ['the duplicate key dtype', rawFile(`{"w":{"dtype":"I32",${one.slice(1)}}`, floatBytes(1))],
    ['the entry of w is not an object', rawFile({ w: null })],
    ['w has no dtype', rawFile({ w: { ...W, dtype: 3 } }, W_BYTES)],
    ['w has the unsupported dtype F8_E8M0', rawFile({ w: entry('F8_E8M0', [8], 0, 8) }, W_BYTES)],
    ['w has the invalid shape', rawFile({ w: { ...W, shape: [-1, -2] } }, W_BYTES)],
    ['w has the invalid shape', rawFile({ w: { ...W, shape: [0.5, 4] } }, W_BYTES)],
    ['w has the invalid data_offsets', rawFile({ w: entry('F32', [2], 8, 0) }, W_BYTES)],
    ['the shape of w overflows', rawFile({ w: entry('F32', [2 ** 40, 2 ** 40, 0], 0, 0) })],
    ['the shape of w does not match its bytes', rawFile({ w: { ...W, shape: [3] } }, W_BYTES)],
    ['w has 9 dimensions', rawFile({ w: { ...W, shape: [2, 1, 1, 1, 1, 1, 1, 1, 1] } }, W_BYTES)],
    ['the bytes of b overlap', pair(W, entry('F32', [2], 4, 12))],
    ['a gap before the bytes of b', pair(entry('F32', [], 0, 4), entry('F32', [], 8, 12))],
    ['4 stray bytes follow', rawFile({ w: W }, floatBytes(1, 2, 3))],
    ['__metadata__ is not a map from strings', rawFile({ __metadata__: { epoch: 3 } })],
  ])('%s (%#)', async (cause, file) => {
    const error = await refusalOf(load(file));
    expect(error.message).toContain(cause);
    expect(error).toMatchObject({ code: 'ERR_CHECKPOINT', file: at('a.safetensors') });
  });

  test('a file that is not there', async () => {
    expect((await refusalOf(loadSafetensors(at('none')))).message).toMatch(/no such file/);
  });

  testWith('POSIX')('a device', async () => {
    expect((await refusalOf(loadSafetensors('/dev/null'))).message).toMatch(/not a regular file/);
  });

  test('the key is a field of the error', async () => {
    const cut = vectorFile({ a: [1], b: [2], c: [3] }).subarray(0, -6);
    expect((await refusalOf(load(cut))).key).toBe('b');
  });
});

describe('bad arguments', () => {
  test.each([
    [[3], /3 is not a path/],
    [[''], /is not a path/],
    [['a', { devices: 'cpu' }], /unknown option 'devices'/],
    [['a', { dtype: 'int8' }], /cannot be int8/],
    [['a', { device: 'gpu' }], /is not a device/],
  ])('%j is a TypeError', async (args, message) => {
    const loading = loadSafetensors(...(args as [string]));
    await expect(loading).rejects.toThrow(TypeError);
    await expect(loading).rejects.toThrow(message);
  });

  test('a device that is not there is refused before the file is looked for', async () => {
    await expect(loadSafetensors('a', { device: 'cuda:99' })).rejects.toThrow(
      DeviceUnavailableError,
    );
  });
});

describe('a tensor that rests in a file', () => {
  async function restingTensor(key: string) {
    const stored = (await locateCheckpoint('test', at('a.safetensors'))()).tensors.get(key);
    if (!stored) throw new Error(`There is no ${key}.`);
    return new Tensor(await stored.open());
  }

  test('is read from beyond 4 GiB', async () => {
    const hole = 2 ** 32 + 12;
    const header = { hole: entry('U8', [hole], 0, hole), w: entry('F32', [2], hole, hole + 8) };
    writeFileSync(at('a.safetensors'), rawFile(header));
    truncateSync(at('a.safetensors'), statSync(at('a.safetensors')).size + hole);
    appendFileSync(at('a.safetensors'), W_BYTES);
    expect((await restingTensor('w')).toArray()).toEqual([1.5, -2]);
  });

  test.each([
    ['rewritten at once', (file: string) => writeFileSync(file, vectorFile({ w: [2] }))],
    ['cut', (file: string) => truncateSync(file, 10)],
    ['deleted', (file: string) => rmSync(file)],
    [
      'replaced by a rename, with its size and time',
      (file: string) => {
        writeFileSync(at('b'), vectorFile({ w: [2] }));
        utimesSync(at('b'), 1000, 1000);
        renameSync(at('b'), file);
      },
    ],
    [
      'rewritten, with its time put back',
      (file: string) => {
        writeFileSync(file, vectorFile({ w: [2] }));
        utimesSync(file, 1000, 1000);
      },
    ],
  ])('is an error once the file is %s', async (_how, change) => {
    writeFileSync(at('a.safetensors'), vectorFile({ w: [1] }));
    utimesSync(at('a.safetensors'), 1000, 1000);
    const resting = await restingTensor('w');
    expect(resting.toArray()).toEqual([1]);
    change(at('a.safetensors'));
    expect(() => resting.toArray()).toThrow(/the file has changed/);
  });
});
