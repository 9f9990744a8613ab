import {
  cuda,
  CudaError,
  DisposedError,
  Linear,
  ones,
  OutOfMemoryError,
  tensor,
  zeros,
  type TransferProgress,
} from 'module-device';
import { simulateCuda, type SimulationOptions } from 'module-device/testing';
import { simulator } from '../../src/native/simulator';
import { runNode } from '../support/programs';

const MIB = 2 ** 20;

const memoryOfEachGpu = () =>
  Array.from(
    { length: cuda.deviceCount() },
    (_, index) => cuda.getDeviceProperties(index).totalMemory,
  );

describe('simulateCuda', () => {
  test.each<[SimulationOptions | undefined, number[]]>([
    [undefined, [1024 * MIB]],
    [{ devices: 3, memory: '2MiB' }, [2 * MIB, 2 * MIB, 2 * MIB]],
    [{ memory: [1000, '80GB'] }, [1000, 80e9]],
    [{ devices: 0 }, []],
  ])('with %j makes GPUs of %j bytes', (options, memory) => {
    using _simulation = simulateCuda(options);
    expect(memoryOfEachGpu()).toEqual(memory);
  });

  test('says that its GPUs are simulated', () => {
    using _simulation = simulateCuda();
    expect(cuda.getDeviceProperties().name).toBe('Simulated GPU');
  });

  test('with no devices is a machine whose driver finds no GPU', () => {
    using _simulation = simulateCuda({ devices: 0 });
    expect(cuda.isAvailable()).toBe(false);
    expect(cuda.unavailableReason()).toContain('CUDA_ERROR_NO_DEVICE');
  });

  test('brings back the GPUs from before, whose tensors have kept their values', () => {
    using _outer = simulateCuda({ memory: '4MiB' });
    const kept = tensor([1, 2, 3]).cuda();
    simulateCuda({ devices: 2 }).dispose();
    expect(memoryOfEachGpu()).toEqual([4 * MIB]);
    expect(kept.add(1).toArray()).toEqual([2, 3, 4]);
  });

  test('lets nested simulations end in any order, and twice', () => {
    const before = memoryOfEachGpu();
    const outer = simulateCuda({ devices: 1 });
    const inner = simulateCuda({ devices: 2 });
    outer.dispose();
    outer.dispose();
    expect(ones([2]).cuda(1).toArray()).toEqual([1, 1]);
    inner.dispose();
    expect(memoryOfEachGpu()).toEqual(before);
  });

  test('counts a tensor that outlives it as disposed, even under a later simulation', () => {
    const first = simulateCuda();
    const stale = ones([4]).cuda();
    first.dispose();
    using _second = simulateCuda();
    expect(() => stale.toArray()).toThrow(DisposedError);
    expect(() => stale.dispose()).not.toThrow();
  });

  test('has got everything back from the library when it ends', () => {
    const controls = simulator();
    const created = jest.spyOn(controls, 'createMachine');
    const destroyed = jest.spyOn(controls, 'destroyMachine').mockImplementation();
    const simulation = simulateCuda({ devices: 2 });
    const machine = created.mock.results[0].value as number;
    ones([1000]).cuda().exp().cuda(1).cpu();
    expect(controls.resources(machine)).toMatchObject({ contexts: 2, modules: 1 });

    simulation.dispose();
    created.mockRestore();
    destroyed.mockRestore();
    expect(new Set(Object.values(controls.resources(machine)))).toEqual(new Set([0]));
    controls.destroyMachine(machine);
  });

  test.each<[unknown, string]>([
    [{ device: 2 }, "unknown option 'device'"],
    [2, 'the options must be an object'],
    [{ devices: -1 }, 'devices must be at least 0'],
    [{ devices: 1.5 }, 'devices must be a whole number'],
    [{ devices: null }, 'devices must be a whole number'],
    [{ devices: 1e6 }, 'at most 64 devices'],
    [{ memory: 'lots' }, "'lots' is not a size"],
    [{ devices: 0, memory: 'lots' }, "'lots' is not a size"],
    [{ devices: 2, memory: ['1GiB'] }, 'one size for each device'],
    [{ peerAccess: 'no' }, 'peerAccess must be true or false'],
  ])('refuses %j and changes nothing', (options, message) => {
    const before = memoryOfEachGpu();
    expect(() => simulateCuda(options as SimulationOptions)).toThrow(message);
    expect(memoryOfEachGpu()).toEqual(before);
  });
});

describe('stats', () => {
  test('counts copies, bytes, launches and waits, and keeps them after the end', () => {
    const simulation = simulateCuda({ devices: 2 });
    expect(new Set(Object.values(simulation.stats()))).toEqual(new Set([0]));
    zeros([256]).cuda().exp().cuda(1).cpu();
    const stats = simulation.stats();
    simulation.dispose();

    expect(stats).toMatchObject({ uploads: 1, downloads: 1, peerCopies: 1, launches: 1 });
    expect(stats).toMatchObject({ bytesUploaded: 1024, bytesDownloaded: 1024 });
    expect(stats.synchronizations).toBeGreaterThan(0);
    expect(simulation.stats()).toEqual(stats);
  });

  test('shows a copy between GPUs going through the host when they have no peer access', () => {
    using simulation = simulateCuda({ devices: 2, peerAccess: false });
    expect(tensor([1, 2]).cuda().cuda(1).toArray()).toEqual([1, 2]);
    expect(simulation.stats()).toMatchObject({ peerCopies: 0, uploads: 2 });
  });
});

describe('fail', () => {
  test('lets `after` allocations pass, and fails the rest until it is disposed', () => {
    using simulation = simulateCuda({ cacheMemory: false });
    const allocate = () => zeros([8], { device: 'cuda' });
    const failure = simulation.fail('allocate', { after: 2 });
    const kept = [allocate(), allocate()];
    expect(allocate).toThrow(OutOfMemoryError);
    expect(allocate).toThrow(OutOfMemoryError);
    failure.dispose();
    expect(allocate().toArray()).toEqual(kept[0].toArray());
  });

  test.each([
    ['copy', CudaError],
    ['launch', CudaError],
    ['pin', OutOfMemoryError],
  ] as const)("fails '%s' and leaves the GPU usable", (call, error) => {
    using simulation = simulateCuda();
    const work = () => tensor([1, 2]).cuda().neg().toArray();
    {
      using _failure = simulation.fail(call);
      expect(work).toThrow(error);
    }
    expect(work()).toEqual([-1, -2]);
  });

  test('refuses an unknown call, a bad count, and a simulation that has ended', () => {
    const simulation = simulateCuda();
    expect(() => simulation.fail('malloc' as 'copy')).toThrow("Use one of [ 'allocate', 'copy'");
    expect(() => simulation.fail('copy', { after: -1 })).toThrow('after must be at least 0');
    simulation.dispose();
    expect(() => simulation.fail('copy')).toThrow(DisposedError);
  });
});

describe('loseContext', () => {
  test.each([
    ['in use', true],
    ['not used yet', false],
  ])('makes a GPU that is %s fail from then on, and spares the other', (_state, used) => {
    using simulation = simulateCuda({ devices: 2 });
    if (used) new Linear(2, 2).cuda(1);
    simulation.loseContext(1);
    for (let attempt = 0; attempt < 2; attempt++) {
      expect(() => ones([2]).cuda(1)).toThrow(
        expect.objectContaining({ deviceLost: true }) as Error,
      );
    }
    expect(ones([2]).cuda(0).toArray()).toEqual([1, 1]);
  });

  test('refuses a GPU that does not exist', () => {
    using simulation = simulateCuda();
    expect(() => simulation.loseContext(1)).toThrow('there is no simulated GPU 1');
  });
});

describe('module-device/simulate', () => {
  test('gives a program and its workers two GPUs, and says so once on standard error', () => {
    const report = `console.log(require('module-device').cuda.deviceCount())`;
    const program = `${report}; new worker_threads.Worker(${JSON.stringify(report)}, { eval: true })`;
    const { status, stdout, stderr } = runNode(['-r', 'module-device/simulate', '-e', program]);
    expect({ status, stdout }).toEqual({ status: 0, stdout: '2\n2\n' });
    expect(stderr.match(/are simulated GPUs/g)).toHaveLength(1);
  });
});

test.each([
  ['while it copies', 0],
  ['after its last copy', 1],
])('a move whose simulation ends %s is a DisposedError, and changes nothing', async (_, share) => {
  const simulation = simulateCuda();
  const model = new Linear(2000, 2000);
  const onProgress = ({ bytes, totalBytes }: TransferProgress) => {
    if (bytes >= share * totalBytes) queueMicrotask(() => simulation.dispose());
  };
  await expect(model.toAsync('cuda', { onProgress })).rejects.toThrow(DisposedError);
  expect(String(model.weight.device)).toBe('cpu');
});
