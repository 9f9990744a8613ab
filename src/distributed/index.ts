/** `module-device/distributed`: training in many processes, on MPI and NCCL. */
export { DistributedError, type DistributedFailure } from '../runtime/collectives/error';
export type { AllReduceOptions } from './collectives';
export { initProcessGroup, type ProcessGroup, type ProcessGroupOptions } from './process-group';
