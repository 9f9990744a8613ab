/** The public API. Every name here is documented in docs/api.md. */
export { device, type Device, type DeviceLike, type DeviceType } from './core/device';
export type { DType } from './core/dtype';
export {
  CheckpointError,
  CudaError,
  DeviceCompatibilityError,
  DeviceMismatchError,
  DeviceUnavailableError,
  DisposedError,
  ModuleBusyError,
  OutOfMemoryError,
} from './core/errors';
export type { Shape } from './core/shape';
export type { Size } from './core/size';
export type { MoveTarget, TensorOptions } from './core/target';

export type { TransferOptions, TransferProgress } from './runtime/copy';
export { bestDevice, setNumThreads } from './runtime/devices';
export { manualSeed } from './runtime/random';
export type { Transfer } from './runtime/transfer-channel';

export { arange, empty, full, ones, rand, randn, tensor, zeros } from './tensor/create';
export { cuda, type DeviceProperties } from './tensor/cuda';
export type { TensorData, TypedArray } from './tensor/host-data';
export type { NestedNumbers } from './tensor/read';
export { Tensor } from './tensor/tensor';
export { keep, tidy } from './tensor/tidy';
export { toDevice } from './tensor/to-device';
