/** Which CUDA driver is in use, which GPUs it has, and why it has none. */
import { existsSync } from 'node:fs';
import { device } from '../core/device';
import { DeviceUnavailableError } from '../core/errors';
import { IS_WINDOWS } from '../core/system';
import { native, nativeFailure } from '../native/addon';
import { SIMULATOR_PATH, simulator } from '../native/simulator';
import type { BlasProblem, CudaOptions, NativeGpu } from '../native/types';
import type { Backend, DeviceOwner } from './backend';
import { searchForBlas, warnAboutBlas, type BlasSearch } from './cublas';
import { CudaBackend } from './cuda-backend';
import type { Provider } from './provider';
import { awaitWarmUp } from './warm-up';

const SYSTEM_DRIVER = IS_WINDOWS ? 'nvcuda.dll' : 'libcuda.so.1';

/** CUDA 12.0, which came with driver 525: the oldest that loads our PTX. */
const OLDEST_DRIVER_VERSION = 12000;

const NO_GPU =
  'The NVIDIA driver found no GPU (CUDA_ERROR_NO_DEVICE). Check `nvidia-smi` and ' +
  (IS_WINDOWS
    ? 'CUDA_VISIBLE_DEVICES, and that the GPU is enabled in Device Manager.'
    : 'CUDA_VISIBLE_DEVICES; in a container, pass the GPU in with `--gpus all`.');

const NO_CUDA_ON_MACOS =
  "macOS has no CUDA. Use 'cpu' or 'webgpu', or test without a GPU through module-device/testing.";

/** What the results of `cuInit` mean for a user. */
const START_FAILURES: Readonly<Partial<Record<number, string>>> = {
  34:
    "The CUDA library is the toolkit's stub, not a driver (CUDA_ERROR_STUB_LIBRARY). Take its " +
    '`stubs` folder off LD_LIBRARY_PATH and MODULE_DEVICE_CUDA_DRIVER, and install the NVIDIA driver.',
  100: NO_GPU,
  803:
    'The NVIDIA driver library and kernel module differ in version ' +
    '(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH). Reboot, or reinstall the driver.',
  804:
    'This GPU does not support the forward-compatibility driver ' +
    '(CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE). Take `cuda-compat` off the library path.',
};

export interface DriverSource extends Pick<CudaOptions, 'cacheMemory'>, BlasSearch {
  library: string;
  /** The simulator's number for the machine, if it is a simulation. */
  machine?: number;
}

export interface CudaDriver {
  readonly library: string;
  readonly gpus: readonly CudaBackend[];
  /** Set exactly when there is no GPU. */
  readonly unavailableReason: string | undefined;
}

interface Substitute extends CudaDriver {
  readonly machine: number | undefined;
  /** Whether the simulation is another thread's, and so ends with no call on this one. */
  readonly isJoined: boolean;
}

/** Plain data by which any thread of the process can find a GPU. */
export interface GpuLocation extends Pick<DriverSource, 'machine' | 'cacheMemory'> {
  readonly index: number;
}

const SIMULATION: DeviceOwner = { name: 'simulation', deviceName: 'A simulated device' };

let systemDriver: CudaDriver | undefined;
const substitutes: Substitute[] = [];
const locations = new WeakMap<Backend, GpuLocation>();

function explainOpenFailure(library: string, error: unknown): string {
  const failure = nativeFailure(error);
  if (failure?.kind === 'library') {
    if (library === SYSTEM_DRIVER && process.platform === 'darwin') return NO_CUDA_ON_MACOS;
    const remedy =
      library === SYSTEM_DRIVER
        ? 'Install NVIDIA driver 525 or later, or test without a GPU through module-device/testing.'
        : 'Point MODULE_DEVICE_CUDA_DRIVER at the library of NVIDIA driver 525 or later, or unset it.';
    return `The CUDA driver ${library} could not be loaded (${failure.message}). ${remedy}`;
  }
  if (failure?.kind === 'cuda') {
    return (
      START_FAILURES[failure.result] ??
      `The CUDA driver did not start: ${failure.call} gave ${failure.resultName} ` +
        `(${failure.result}). Check that \`nvidia-smi\` works.`
    );
  }
  return (error as Error).message;
}

function open(source: DriverSource, owner?: DeviceOwner): CudaDriver {
  const { library, machine, cacheMemory, blasLibraries } = source;
  const unavailable = (unavailableReason: string) => ({ library, gpus: [], unavailableReason });
  const warn = (problem: BlasProblem, detail: string) => warnAboutBlas(source, problem, detail);

  let found: NativeGpu[];
  try {
    found = native().openCuda(library, { cacheMemory, blasLibraries, warn });
  } catch (error) {
    return unavailable(explainOpenFailure(library, error));
  }

  if (found.length === 0) return unavailable(NO_GPU);
  if (found[0].driverVersion < OLDEST_DRIVER_VERSION) {
    return unavailable('The NVIDIA driver is older than CUDA 12.0. Install driver 525 or later.');
  }
  const gpus = found.map((properties, index) => new CudaBackend(index, properties, source, owner));
  gpus.forEach((gpu, index) => locations.set(gpu, { index, machine, cacheMemory }));
  return { library, gpus, unavailableReason: undefined };
}

function systemLibrary(): string {
  const named = process.env.MODULE_DEVICE_CUDA_DRIVER || SYSTEM_DRIVER;
  // Where the simulator lies after a build from source, which a prebuilt package does not make.
  const isUnbuiltSimulator =
    named.endsWith('module-device/build/Release/simulated_cuda.so') && !existsSync(named);
  return named === 'simulator' || isUnbuiltSimulator ? SIMULATOR_PATH : named;
}

function openSystemDriver(): CudaDriver {
  if (systemDriver) return systemDriver;

  const library = systemLibrary();
  const blas = searchForBlas(library === SYSTEM_DRIVER);
  const cacheMemory = process.env.MODULE_DEVICE_CUDA_CACHE !== 'off';
  systemDriver = open({ library, cacheMemory, ...blas });
  return systemDriver;
}

/** Runs `action` while the simulator shows this thread a machine, unless that has ended. */
function onMachine<T>(machine: number | undefined, action: () => T): T | undefined {
  try {
    return simulator().selectMachine(machine ?? 0) ? action() : undefined;
  } finally {
    simulator().selectMachine(0);
  }
}

function currentSubstitute(): Substitute | undefined {
  const newest = substitutes.at(-1);
  if (!newest?.isJoined || onMachine(newest.machine, () => true)) return newest;
  // It is not closed, so the tensors that this thread has on it stay usable.
  substitutes.pop();
  return currentSubstitute();
}

/** The driver that `cuda:N` refers to now. The system's is opened on first use. Never throws. */
export function cudaDriver(): CudaDriver {
  return currentSubstitute() ?? openSystemDriver();
}

export function usesSystemDriver(): boolean {
  return !currentSubstitute() && !process.env.MODULE_DEVICE_CUDA_DRIVER;
}

export function locateGpu(backend: Backend): GpuLocation | undefined {
  return locations.get(backend);
}

/**
 * This thread's back end for a GPU, or `undefined` if its simulation has ended. If that is another
 * thread's, this one joins it, as if it had called `simulateCuda` itself.
 */
export function findGpu({ index, machine, cacheMemory }: GpuLocation): CudaBackend | undefined {
  const join = () => {
    const source = { library: SIMULATOR_PATH, machine, cacheMemory, blasLibraries: [] };
    const joined = { ...open(source, SIMULATION), machine, isJoined: true };
    substitutes.push(joined);
    return joined;
  };
  const driver =
    machine === undefined
      ? openSystemDriver()
      : (substitutes.find((each) => each.machine === machine) ?? onMachine(machine, join));
  if (!driver || index < driver.gpus.length) return driver?.gpus[index];
  throw new DeviceUnavailableError(device(index), driver.unavailableReason ?? NO_GPU);
}

/** Puts another driver in the system's place, until the function that it returns closes it. */
export function useCudaDriver(source: DriverSource): () => void {
  const driver = { ...open(source, SIMULATION), machine: source.machine, isJoined: false };
  substitutes.push(driver);

  return () => {
    const position = substitutes.indexOf(driver);
    if (position < 0) return;
    substitutes.splice(position, 1);
    for (const gpu of driver.gpus) gpu.close();
  };
}

export const cudaProvider: Provider = {
  type: 'cuda',
  label: 'CUDA',
  backends: () => cudaDriver().gpus,
  unavailableReason: () => cudaDriver().unavailableReason ?? NO_GPU,
  async warmUp() {
    if (currentSubstitute() ?? systemDriver) return;
    await awaitWarmUp((done) => native().startCuda(systemLibrary(), done));
  },
};
