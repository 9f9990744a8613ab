/** The framework's own tests. They need no GPU. */
import { CudaError, DeviceCompatibilityError, ones } from 'module-device';
import { expectDevice, expectNoLeaks, simulateCuda } from 'module-device/testing';
import { ModelPool } from './pool';
import { Scorer } from './scorer';

const WIDTH = 256;
const ROOM_FOR_TWO = { memory: '700KiB' };
const input = ones([WIDTH]);

function setUp() {
  const models = {
    a: new Scorer(WIDTH),
    b: new Scorer(WIDTH),
    c: new Scorer(WIDTH),
    huge: new Scorer(512),
  };
  return { ...models, pool: new ModelPool(new Map(Object.entries(models)), 'cuda', 2) };
}

test('a model inherits its device, and rebuilds its cache there', () => {
  using _simulation = simulateCuda();
  const model = new Scorer(WIDTH).cuda();
  expect(String(model.device)).toBe('cuda:0');
  expectDevice(model.positions, 'cuda:0');
});

test('concurrent requests get the answers that the CPU gives', async () => {
  using _simulation = simulateCuda(ROOM_FOR_TWO);
  const { pool, ...models } = setUp();
  const names = ['a', 'b', 'c', 'a', 'a', 'c', 'b'] as const;
  const expected = names.map((name) => models[name].predict(input)[0]);

  const answers = await Promise.all(names.map((name) => pool.serve(name, input)));
  answers.forEach(([score], index) => expect(score).toBeCloseTo(expected[index], 4));
});

test('the least recently used model leaves, and the other serves during the swap', async () => {
  using _simulation = simulateCuda(ROOM_FOR_TWO);
  const { pool, a, b, c } = setUp();
  for (const name of ['a', 'b', 'a']) await pool.serve(name, input);

  const swapped = pool.serve('c', input);
  await pool.serve('a', input);
  expectDevice(c, 'cpu');
  await swapped;
  expect([a, b, c].map(({ device }) => device.type)).toEqual(['cuda', 'cpu', 'cuda']);
});

test('a failed swap fails one request, and the pool carries on', async () => {
  using simulation = simulateCuda(ROOM_FOR_TWO);
  const { pool, a } = setUp();
  await expect(pool.serve('huge', input)).rejects.toThrow(DeviceCompatibilityError);
  {
    using _failure = simulation.fail('copy');
    await expect(pool.serve('a', input)).rejects.toThrow(CudaError);
  }
  expectDevice(a, 'cpu');
  expect(await pool.serve('a', input)).toHaveLength(1);
});

test('swapping round and round leaks nothing', async () => {
  using _simulation = simulateCuda(ROOM_FOR_TWO);
  const { pool } = setUp();
  const round = async () => {
    for (const name of ['a', 'b', 'c']) await pool.serve(name, input);
  };
  await round();
  await expectNoLeaks(round);
});
