/** The public API. Every name here is documented in docs/api.md. */
export {
  device,
  type AnyDeviceType,
  type Device,
  type DeviceLike,
  type DeviceType,
} from './core/device';
export type { DType as AnyDType, CommonDType as DType } from './core/dtype';
export {
  CheckpointError,
  CudaError,
  DeviceCompatibilityError,
  DeviceMismatchError,
  DeviceUnavailableError,
  DisposedError,
  ModuleBusyError,
  OutOfMemoryError,
  WebGpuError,
} from './core/errors';
export type { Registration } from './core/registration';
export type { Shape } from './core/shape';
export type { Size } from './core/size';
export type { MoveTarget, TensorOptions } from './core/target';

export { emptyCache, listDevices, memoryStats, synchronize, warmUp } from './runtime/any-device';
export type { TransferOptions, TransferProgress } from './runtime/copy';
export { bestDevice } from './runtime/devices';
export { setNumThreads } from './runtime/threads';
export { manualSeed } from './runtime/random';
export type { Transfer } from './runtime/transfer-channel';

export { activationCheckpoint } from './tensor/activation-checkpoint';
export { autocast } from './tensor/autocast';
export type { GradientHook } from './tensor/autograd/gradient-hooks';
export { noGrad } from './tensor/autograd/mode';
export type { BorrowedMemory, BorrowOptions } from './tensor/borrow';
export { arange, empty, full, ones, rand, randn, tensor, zeros } from './tensor/create';
export { cuda, type DeviceProperties } from './tensor/cuda';
export type { CustomKernel, LoadKernelOptions } from './tensor/custom-kernel';
export type { LaunchGeometry } from './tensor/custom-kernel-arguments';
export {
  defineOperation,
  type OperationContext,
  type OperationDefinition,
} from './tensor/define-operation';
export { tensorFromBytes } from './tensor/from-bytes';
export { cat, crossEntropy, mseLoss, stack, where } from './tensor/functions';
export type { ElementArray, TensorData, TypedArray } from './tensor/host-data';
export type { ValuesAndIndices } from './tensor/operations';
export type { GeluOptions } from './tensor/ops/elementwise';
export type { LossOptions } from './tensor/ops/losses';
export type { ReduceOptions } from './tensor/ops/reductions';
export type { MultinomialOptions } from './tensor/ops/sampling';
export type { SortOptions, TopkOptions } from './tensor/ops/sorting';
export type { NestedNumbers } from './tensor/read';
export type { TensorJson } from './tensor/print';
export { getRngState, setRngState } from './tensor/rng-state';
export {
  openSharedTensors,
  shareTensors,
  type SharedTensors,
  type SharedTensorsTicket,
} from './tensor/share';
export { Tensor } from './tensor/tensor';
export { keep, tidy } from './tensor/tidy';
export { toDevice } from './tensor/to-device';
export {
  rmsNorm,
  rotaryEmbedding,
  scaledDotProductAttention,
  swiglu,
  type AttentionOptions,
  type RotaryOptions,
} from './tensor/transformer';
export { webgpu, type WebGpuProperties } from './tensor/webgpu';

export { cloneModule } from './module/clone';
export { withEmptyWeights } from './module/empty-weights';
export type { ForwardHook, ForwardPreHook } from './module/forward-hooks';
export { Module } from './module/module';
export { prepareMove, type Movable, type StagedMove } from './module/movable';
export { toEmpty } from './module/move';
export { Parameter } from './module/parameter';
export type { BufferOptions, CompatibilityRule, TransferHook } from './module/settings';
export type { LoadResult } from './module/state-keys';
export { deviceOf, devicesOf } from './module/summary';

export { buffer, untracked } from './decorators/fields';
export {
  beforeDeviceTransfer,
  moveInputs,
  onDeviceTransfer,
  onDeviceTransferFailed,
} from './decorators/methods';
export {
  getDeviceMetadata,
  module_device,
  type DeviceMetadata,
  type ModuleDeviceOptions,
} from './decorators/module-device';
export { noSplit } from './decorators/no-split';
export { tensorContainer } from './decorators/tensor-container';

export { Dropout, GELU, ReLU } from './layers/activations';
export { ModuleDict, ModuleList, Sequential } from './layers/containers';
export {
  Conv1d,
  Conv2d,
  MaxPool2d,
  type ConvOptions,
  type MaxPoolOptions,
  type Size2d,
} from './layers/convolution';
export { Embedding } from './layers/embedding';
export { Linear, type LinearOptions } from './layers/linear';
export {
  BatchNorm1d,
  BatchNorm2d,
  LayerNorm,
  type BatchNormOptions,
  type LayerNormOptions,
} from './layers/normalization';
export { RMSNorm, type RMSNormOptions } from './layers/rms-norm';

export type { QuantizationFormat } from './core/quantization-format';
export { QuantizedEmbedding, QuantizedLinear, type QuantizedOptions } from './quantization/layers';
export { quantizeModel, type QuantizeOptions } from './quantization/quantize-model';

export type { LoadOptions } from './core/load-options';
export { readCheckpointInfo, type CheckpointInfo, type TensorInfo } from './safetensors/info';
export { loadSafetensors, saveSafetensors, type SaveOptions } from './safetensors/tensors';

export { describePlacement, formatPlacement, type PlacementRow } from './planning/describe';
export { dispatchModel, type DispatchOptions } from './offloading/dispatch';
export { inferDeviceMap, type InferDeviceMapOptions } from './planning/infer';
export type { DeviceMap, MaxMemory } from './planning/device-map';

export { AdamW, type AdamWOptions } from './training/adamw';
export { clipGradNorm } from './training/clip-grad-norm';
export { DataLoader, type DataBatch, type DataLoaderOptions } from './training/data-loader';
export type { MemoryStats } from './core/memory-stats';
export type { Shard } from './training/shard';
export { Optimizer, type OptimizerTraits } from './training/optimizer';
export type {
  CommonOptimizerOptions,
  OptimizerParameters,
  ParamGroup,
} from './training/param-groups';
export type { OptimizerState } from './training/step';
export { retryWithSmallerBatch } from './training/retry';
export { SGD, type SGDOptions } from './training/sgd';

export { loadModel, type LoadModelOptions } from './checkpoint/load';
export { saveModel, type SaveModelOptions } from './checkpoint/save';
