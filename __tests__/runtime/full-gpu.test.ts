/** What a user sees when the driver finds no GPU memory for its own modules, streams and events. */
import { CudaError, empty, ones, OutOfMemoryError } from 'module-device';
import { native } from '../../src/native/addon';
import { FAILABLE_CALLS, SIMULATOR_PATH, simulator } from '../../src/native/simulator';
import { useCudaDriver } from '../../src/runtime/cuda-driver';

const MIB = 2 ** 20;

let machine: number;
let close: () => void;
beforeEach(() => {
  machine = simulator().createMachine([32 * MIB], true);
  close = useCudaDriver({ library: SIMULATOR_PATH, cacheMemory: true, blasLibraries: [] });
  simulator().requireHeadroom(machine, 8 * MIB);
});
afterEach(() => {
  close();
  simulator().destroyMachine(machine);
});

const fillGpu = () => empty([28 * MIB], { dtype: 'uint8', device: 'cuda' });

test('a first operation is out of memory while a tensor fills the GPU, and works after', () => {
  const x = ones([2]).cuda();
  {
    using _hog = fillGpu();
    expect(() => x.neg()).toThrow(OutOfMemoryError);
    expect(() => x.neg()).toThrow('cuda:0: tried to allocate working memory');
  }
  expect(x.neg().toArray()).toEqual([-1, -1]);
});

test('a background copy that runs out of memory is made again on the main thread', async () => {
  const x = ones([2], { device: 'cuda' });
  const failure = simulator().startFailing(machine, FAILABLE_CALLS.indexOf('pin'), 0);
  await expect(x.toAsync('cpu')).rejects.toThrow(OutOfMemoryError);

  // The job has failed by the time that its end is heard, so the memory returns just then.
  const runtime = native();
  const startCopy = runtime.startCopy.bind(runtime);
  jest.spyOn(runtime, 'startCopy').mockImplementationOnce((pieces, done) =>
    startCopy(pieces, () => {
      simulator().stopFailing(machine, failure);
      done?.();
    }),
  );
  expect((await x.toAsync('cpu')).toArray()).toEqual([1, 1]);
});

test('a GPU with no room for a context points to the other processes', () => {
  simulator().requireHeadroom(machine, 64 * MIB);
  expect(() => ones([2]).cuda()).toThrow(CudaError);
  expect(() => ones([2]).cuda()).toThrow(/Other processes have filled the GPU.*nvidia-smi/);
});
