import { ADDON_PATH, addon } from '../../src/native/addon';
import { SIMULATOR_PATH } from '../../src/native/simulator';
import { GPU, HOST, KiB, MiB, Rig } from './rig';
import { batch, constant, inBuffer, inFile, thrownBy, view } from './rig';

type Loose = Record<string, (...args: unknown[]) => unknown>;

const BAD_NUMBERS = [NaN, Infinity, -Infinity, -3, 0.5, 2 ** 53, 2 ** 64];

function expectRefusal(action: () => unknown, message: string | RegExp = /./): void {
  const error = thrownBy(action);
  expect(error).toHaveProperty('name', 'TypeError');
  expect(error).not.toHaveProperty('kind');
  expect((error as Error).message).toMatch(message);
}

describe('arguments of the wrong kind', () => {
  const junk = [
    undefined,
    null,
    true,
    'text',
    Symbol('junk'),
    1n,
    {},
    [],
    [{}],
    () => {},
    new Int8Array(3),
    new Float64Array(9).fill(NaN),
    ...BAD_NUMBERS,
    GPU,
  ];

  test('leave the runtime working, whichever method gets them', () => {
    using rig = new Rig();
    const kept = [0, 1, 2].map(() => rig.store(GPU, Float32Array.of(7)))[2];
    const methods = Object.entries(rig.runtime as unknown as Loose).filter(
      ([name]) => name !== 'closeDevice',
    );
    let refusals = 0;
    for (const [, method] of methods) {
      for (const first of junk) {
        for (const rest of junk) {
          try {
            method(first, rest, rest, rest);
          } catch {
            refusals++;
          }
        }
      }
    }
    expect(refusals).toBeGreaterThan(0.8 * methods.length * junk.length ** 2);
    expect(rig.floats(kept, 1)).toEqual([7]);
  });

  test.each(['createRuntime', 'setThreadCount', 'useInstructionSet', 'weaken', 'strengthen'])(
    'are refused by %s',
    (name) => {
      for (const value of [undefined, null, 'text', 0, NaN, -1, 1n]) {
        expect(() => (addon() as unknown as Loose)[name](value)).toThrow();
      }
    },
  );

  test("are refused as a job's receiver", () => {
    using rig = new Rig();
    const job = rig.runtime.startCopy(batch([])) as unknown as Loose;
    for (const receiver of [undefined, {}, rig.runtime, Object.create(job)]) {
      expectRefusal(() => job.wait.call(receiver), 'copy job');
    }
  });
});

describe.each([HOST, GPU])('a view on device %i', (device) => {
  test('may end on the last element of its buffer, but not after it', () => {
    using rig = new Rig();
    const buffer = rig.store(device, new Float32Array(6));
    const fill = (operand: number[]) => () => rig.launch(device, 'copy', operand, constant(1));

    fill(view(buffer, [2], [4], { offset: 1 }))();
    expectRefusal(fill(view(buffer, [2], [5], { offset: 1 })), 'outside');
    expectRefusal(fill(view(buffer, [7], [1])), 'outside');
    expectRefusal(fill(view(buffer, [], [], { offset: 6 })), 'outside');
    expectRefusal(fill(view(buffer, [4], [1], { dtype: 'float64' })), 'outside');
    expect(rig.floats(buffer, 6)).toEqual([0, 1, 0, 0, 0, 1]);
  });

  test('is refused if its reach would wrap round', () => {
    using rig = new Rig();
    const buffer = rig.allocate(device, 64);
    for (const operand of [
      view(buffer, [2 ** 32 + 1], [2 ** 32]),
      view(buffer, [2 ** 31 + 1], [2 ** 31]),
      view(buffer, [2 ** 32, 2 ** 32], [1, 1]),
      view(buffer, [0, 2 ** 40, 2 ** 40], [1, 1, 1]),
    ]) {
      expectRefusal(() => rig.launch(device, 'copy', operand, constant(1)), /outside|too many/);
    }
  });

  test('is refused if any of its numbers is not whole', () => {
    using rig = new Rig();
    const good = view(rig.allocate(device, 64), [2, 2], [2, 1]);
    for (const position of good.keys()) {
      for (const bad of BAD_NUMBERS) {
        expectRefusal(() => rig.launch(device, 'copy', good.with(position, bad), constant(1)));
      }
    }
  });

  test('is refused if its buffer is freed, missing or on another device', () => {
    using rig = new Rig();
    const elsewhere = rig.allocate(device === HOST ? GPU : HOST, 4);
    const freed = rig.allocate(device, 4);
    rig.runtime.free(freed);
    const fill = (buffer: number) => () =>
      rig.launch(device, 'copy', view(buffer, [1], [1]), constant(1));

    expectRefusal(fill(elsewhere), 'another device');
    expectRefusal(fill(freed), 'freed');
    expectRefusal(fill(0), 'does not exist');
    expectRefusal(fill(1000), 'does not exist');
    expectRefusal(() => rig.runtime.free(freed), 'freed');
  });
});

test('a command that is cut short or detached is refused', () => {
  const copy = addon().kernelNames.indexOf('copy');
  const command = Float64Array.of(2, 0, ...view(0, [0], [1]));
  const runtime = addon().createRuntime(command);
  expectRefusal(() => runtime.launch(HOST, copy), 'ends early');
  structuredClone(command.buffer, { transfer: [command.buffer] });
  expectRefusal(() => runtime.launch(HOST, copy), 'ends early');
  expectRefusal(() => runtime.launch(HOST, addon().kernelNames.length), 'does not exist');
});

test('an array whose buffer has shrunk under it counts as empty', () => {
  using rig = new Rig();
  const storage = Reflect.construct(ArrayBuffer, [MiB, { maxByteLength: MiB }]) as ArrayBuffer;
  const array = new Float64Array(storage, 0, 9 * KiB).fill(NaN);
  const window = new DataView(storage, 0, MiB);
  const runtime = addon().createRuntime(array);
  (storage as unknown as Loose).resize(0);

  const buffer = rig.store(HOST, Buffer.alloc(MiB, 1));
  for (const shrunk of [array, window]) {
    rig.runtime.read(buffer, 0, shrunk);
    rig.runtime.write(buffer, 0, shrunk);
  }
  rig.runtime.copy(array);
  expectRefusal(() => runtime.launch(HOST, 0), 'ends early');
  expect(rig.holds(buffer, Buffer.alloc(MiB, 1))).toBe(true);
});

test('a batch with one bad piece copies nothing', () => {
  using rig = new Rig();
  const source = rig.store(HOST, Buffer.alloc(16, 1));
  const target = rig.store(GPU, Buffer.alloc(16));
  const copyWith = (count: number, from: number[], to: number[]) => () =>
    rig.runtime.copy(
      batch([
        [16, inBuffer(source), inBuffer(target)],
        [count, from, to],
      ]),
    );

  expectRefusal(copyWith(16, inBuffer(source, 1), inBuffer(target)), 'outside');
  expectRefusal(copyWith(5, inBuffer(source), inBuffer(target, 0, 'float32')), 'outside');
  expectRefusal(copyWith(2 ** 53 - 1, inFile(0), inBuffer(target, 0, 'int64')), 'outside');
  expectRefusal(copyWith(1, inBuffer(source), inFile(1)), 'never a target');
  expectRefusal(copyWith(8, inBuffer(source), inBuffer(source, 4)), 'overlap');
  expectRefusal(copyWith(1, inBuffer(source, 1, 'float32'), inBuffer(target)), 'aligned');
  expectRefusal(() => rig.runtime.copy(new Float64Array(10)), 'nine');
  expectRefusal(() => rig.runtime.write(target, 9, new Float64Array(1)), 'outside');
  expectRefusal(() => rig.runtime.read(target, 17, new Uint8Array(0)), 'outside');
  expect(rig.holds(target, Buffer.alloc(16))).toBe(true);
});

test.each([
  ['is missing', '/no/such/libcuda.so.1', '/no/such/libcuda.so.1'],
  ['is no driver', ADDON_PATH, 'has no function cuInit'],
  ['has no name', '', 'empty'],
])('a driver library that %s is reported as such', (_, library, cause) => {
  using rig = new Rig();
  const options = { cacheMemory: true, blasLibraries: [], warn: () => {} };
  const error = thrownBy(() => rig.runtime.openCuda(library, options));
  expect(error).toHaveProperty('kind', 'library');
  expect((error as Error).message).toContain(cause);
  expect(rig.runtime.openCuda(SIMULATOR_PATH, options).map((gpu) => gpu.id)).toEqual([3, 4]);
});
