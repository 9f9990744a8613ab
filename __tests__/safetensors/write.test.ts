import {
  chmodSync,
  lstatSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  arange,
  CudaError,
  cuda,
  DisposedError,
  empty,
  full,
  loadSafetensors,
  saveSafetensors,
  tensor,
  zeros,
  type Tensor,
} from 'module-device';
import { expectNoLeaks, simulateCuda } from 'module-device/testing';
import { DTYPES, sizeOf } from '../../src/core/dtype';
import { describeEachDevice } from '../support/devices';
import { floatBytes, refusalOf, takeApart, useFolder, valuesOf } from '../support/files';
import { testWith } from '../support/system';

const at = useFolder();
const file = () => at('a.safetensors');
const mapOf = (tensors: Record<string, Tensor>) => new Map(Object.entries(tensors));

async function roundTrip(tensors: Map<string, Tensor>) {
  await saveSafetensors(tensors, file());
  return loadSafetensors(file());
}

function bytesOf(values: Tensor | undefined) {
  return Buffer.from(values?.cpu().toTypedArray().buffer ?? new ArrayBuffer(0));
}

describeEachDevice('saveSafetensors', (device) => {
  test('keeps every dtype and the order of the keys, and aligns each tensor', async () => {
    const saved = new Map(DTYPES.map((dtype) => [dtype, tensor([1, 0, 1], { dtype, device })]));
    const loaded = await roundTrip(saved);
    expect([...loaded].map(([key, value]) => [key, value.dtype, value.toArray()])).toEqual(
      DTYPES.map((dtype) => [dtype, dtype, [1, 0, 1]]),
    );
    const { entries, dataStart } = takeApart(readFileSync(file()));
    const misaligned = DTYPES.filter(
      (dtype) => (dataStart + entries[dtype].data_offsets[0]) % sizeOf(dtype) !== 0,
    );
    expect(misaligned).toEqual([]);
  });

  test('writes the elements of views, scalars and empty tensors', async () => {
    const base = arange(0, 12, { device }).reshape([3, 4]);
    const saved = mapOf({
      empty: zeros([0, 2], { device }),
      base,
      again: base,
      transposed: base.transpose(0, 1),
      rows: base.slice(0, 1, 3),
      columns: base.slice(1, 1, 3),
      expanded: base.slice(0, 2, 3).expand([2, 4]),
      scalar: tensor(7, { device }),
    });
    expect(valuesOf(await roundTrip(saved))).toEqual(valuesOf(saved));
  });

  test('writes tensors that cross the edges of its chunks', async () => {
    const large = arange(0, 1100 * 1001)
      .to(device)
      .reshape([1100, 1001]);
    const saved = mapOf({ first: full([3], 5, { device }), large, turned: large.transpose(0, 1) });
    const loaded = await roundTrip(saved);
    for (const [key, values] of saved) {
      expect(bytesOf(loaded.get(key)).equals(bytesOf(values))).toBe(true);
    }
  });

  test('writes the values of the call, whatever is then written or disposed', async () => {
    const size = 1_500_000;
    const [written, disposed] = [full([size], 1, { device }), full([size], 2, { device })];
    const state = { isSaved: false };
    const saving = saveSafetensors(mapOf({ written, disposed }), file()).finally(() => {
      state.isSaved = true;
    });
    disposed.dispose();
    // The first write comes when part of the tensor is in the file already.
    const isUnderWay = () => readdirSync(at()).some((name) => statSync(at(name)).size > 1000);
    while (!state.isSaved && !isUnderWay()) await nextTurn();
    written.copyFrom(full([size], 3));
    await saving;

    const loaded = await loadSafetensors(file());
    expect(bytesOf(loaded.get('written')).equals(bytesOf(full([size], 1)))).toBe(true);
    expect(bytesOf(loaded.get('disposed')).equals(bytesOf(full([size], 2)))).toBe(true);
  });

  test('keeps no memory afterwards', async () => {
    await expectNoLeaks(async () => {
      using base = full([4, 4], 1, { device });
      using turned = base.transpose(0, 1);
      const saving = saveSafetensors(mapOf({ base, turned }), file());
      base.copyFrom(turned);
      await saving;
    });
  });
});

describe('the file', () => {
  test("has format: 'pt' beside the user's metadata, and then the bare values", async () => {
    await saveSafetensors(mapOf({ w: tensor([1.5, -2]) }), file(), { metadata: { by: 'é"😀' } });
    const { metadata, entries, data, dataStart } = takeApart(readFileSync(file()));
    expect(metadata).toEqual({ format: 'pt', by: 'é"😀' });
    expect(entries).toEqual({ w: { dtype: 'F32', shape: [2], data_offsets: [0, 8] } });
    expect(data).toEqual(floatBytes(1.5, -2));
    expect(dataStart % 8).toBe(0);
  });

  test('may hold no tensor', async () => {
    expect((await roundTrip(new Map())).size).toBe(0);
  });

  test("has the last call's values when saves overlap", async () => {
    await Promise.all([
      saveSafetensors(mapOf({ w: zeros([3_000_000]) }), file()),
      saveSafetensors(mapOf({ w: tensor([2]) }), file()),
    ]);
    expect((await loadSafetensors(file())).get('w')?.shape).toEqual([1]);
    expect(readdirSync(at())).toEqual(['a.safetensors']);
  });

  testWith('POSIX')('keeps the permissions of the one that it replaces', async () => {
    writeFileSync(file(), '');
    chmodSync(file(), 0o660);
    await roundTrip(mapOf({ w: tensor([1]) }));
    expect(statSync(file()).mode & 0o777).toBe(0o660);
  });

  testWith('symbolic links')(
    'replaces a symbolic link, and leaves what that pointed to',
    async () => {
      writeFileSync(at('blob'), 'shared');
      symlinkSync(at('blob'), file());
      await roundTrip(mapOf({ w: tensor([1]) }));
      expect(lstatSync(file()).isFile()).toBe(true);
      expect(readFileSync(at('blob'), 'utf8')).toBe('shared');
    },
  );

  test('can be written from a GPU that is full', async () => {
    using _simulation = simulateCuda({ memory: '2MiB' });
    const filling = arange(0, 2 ** 19)
      .cuda()
      .reshape([2 ** 18, 2]);
    expect(cuda.memGetInfo().free).toBe(0);
    const loaded = await roundTrip(mapOf({ turned: filling.transpose(0, 1) }));
    expect(loaded.get('turned')?.slice(1, 0, 2).toArray()).toEqual([
      [0, 2],
      [1, 3],
    ]);
  });
});

describe('a save that fails leaves the previous file, and no other', () => {
  beforeEach(() => writeFileSync(file(), 'previous'));
  afterEach(() => {
    expect(readdirSync(at())).toEqual(['a.safetensors']);
    expect(readFileSync(file(), 'utf8')).toBe('previous');
  });

  test('when the GPU fails', async () => {
    using simulation = simulateCuda();
    const tensors = mapOf({ w: tensor([1], { device: 0 }) });
    using _fault = simulation.fail('copy');
    await expect(saveSafetensors(tensors, file())).rejects.toThrow(CudaError);
  });

  test('when a tensor is on meta or disposed', async () => {
    const onMeta = mapOf({ w: empty([2], { device: 'meta' }) });
    expect((await refusalOf(saveSafetensors(onMeta, file()))).message).toMatch('w is on meta');
    const w = tensor([1]);
    w.dispose();
    await expect(saveSafetensors(mapOf({ w }), file())).rejects.toThrow(DisposedError);
  });

  test.each(['__metadata__', 'half \ud83d'])('when a key is %j', async (key) => {
    const error = await refusalOf(saveSafetensors(mapOf({ [key]: tensor([1]) }), file()));
    expect(error.message).toMatch('does not allow a tensor named');
  });

  test('when the folder does not exist', async () => {
    const error = await refusalOf(saveSafetensors(new Map(), at('none', 'a')));
    expect(error.message).toMatch(`${at('none', 'a')}: it cannot be written: no such file`);
  });

  test.each([
    [{ w: 1 }, undefined, /expected a Map of tensors/],
    [new Map([['w', [1]]]), undefined, /Map each name to a Tensor/],
    [new Map(), { metadata: { epoch: 3 } }, /'epoch' is 3/],
    [new Map(), { metadata: new Map() }, /must be an object of strings/],
    [new Map(), { metaData: {} }, /Write 'metadata'/],
  ])('when an argument is wrong (%#)', async (tensors, options, message) => {
    const saving = saveSafetensors(tensors as never, file(), options as never);
    await expect(saving).rejects.toThrow(TypeError);
    await expect(saving).rejects.toThrow(message);
  });
});
