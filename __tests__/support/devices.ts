/** Runs one test body on the CPU, on the simulator, and on a real GPU whenever there is one. */
import { cuda, device, type Device } from 'module-device';
import { simulateCuda } from 'module-device/testing';

type SimulationOptions = Parameters<typeof simulateCuda>[0];
type Simulation = ReturnType<typeof simulateCuda>;

/** Counted before any simulation hides them. */
const realGpuCount = cuda.deviceCount();

/** Gives each test of the enclosing block a fresh simulation, which the result returns. */
export function useSimulation(options?: SimulationOptions): () => Simulation {
  let simulation: Simulation;
  beforeEach(() => {
    simulation = simulateCuda(options);
  });
  afterEach(() => simulation.dispose());
  return () => simulation;
}

/** For tests that need `count` GPUs. The body gets the first. */
export function describeEachGpu(
  name: string,
  body: (gpu: Device) => void,
  count = 1,
  options?: SimulationOptions,
): void {
  describe(`${name}, on the simulator`, () => {
    useSimulation({ ...options, devices: count });
    body(device('cuda:0'));
  });
  if (realGpuCount >= count) {
    describe(`${name}, on a real GPU`, () => {
      beforeEach(() => cuda.emptyCache());
      body(device('cuda:0'));
    });
  }
}

export function describeEachDevice(
  name: string,
  body: (target: Device) => void,
  options?: SimulationOptions,
): void {
  describe(`${name}, on the CPU`, () => body(device('cpu')));
  describeEachGpu(name, body, 1, options);
}
