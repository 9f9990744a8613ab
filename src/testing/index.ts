/** `module-device/testing`: simulated GPUs, and assertions about devices and memory. */
export type { SimulationStats } from '../native/simulator';
export { expectDevice, expectNoLeaks } from './expectations';
export {
  simulateCuda,
  type FailableCall,
  type InjectedFailure,
  type Simulation,
  type SimulationOptions,
} from './simulation';
