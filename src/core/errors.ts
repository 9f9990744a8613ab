/** The library's errors. Each has a stable code, keeps its facts as fields, and ends with a remedy. */
import type { Device } from './device';
import { showBytes } from './size';
import { showText } from './text';

/** An operation was given tensors on different devices. */
export class DeviceMismatchError extends Error {
  override readonly name = 'DeviceMismatchError';
  readonly code = 'ERR_DEVICE_MISMATCH';
  readonly operation: string;
  /** The two devices, in the order of the message. */
  readonly devices: readonly [Device, Device];
  /** The path of the parameter or buffer involved, if there is one. */
  readonly path: string | undefined;

  constructor(facts: {
    operation: string;
    devices: readonly [Device, Device];
    path?: string;
    /** The device of the tensor that `path` names. */
    pathDevice?: Device;
    remedy: string;
  }) {
    const [first, second] = facts.devices;
    const named = facts.path ? `, where ${facts.path} is on ${facts.pathDevice ?? first}` : '';
    super(
      'Expected all tensors to be on the same device, but found at least two devices, ' +
        `${first} and ${second}! This was in ${facts.operation}${named}. ${facts.remedy}`,
    );
    this.operation = facts.operation;
    this.devices = facts.devices;
    this.path = facts.path;
  }
}

/** The state of a device's memory when a request failed, in bytes. */
export interface MemoryFacts {
  device: Device;
  requested: number;
  allocated: number;
  reserved: number;
  free: number;
  total: number;
  /**
   * Why the request failed, where the figures do not show it. It outlasts a change of remedy.
   * @internal
   */
  explanation?: string;
}

/** A device has no room, even after unreachable tensors were reclaimed. The process carries on. */
export class OutOfMemoryError extends Error implements MemoryFacts {
  override readonly name = 'OutOfMemoryError';
  readonly code = 'ERR_OUT_OF_MEMORY';
  readonly device: Device;
  readonly requested: number;
  readonly allocated: number;
  readonly reserved: number;
  readonly free: number;
  readonly total: number;
  /** @internal */
  declare readonly explanation?: string;

  constructor(
    facts: MemoryFacts,
    remedy = 'Release tensors sooner with tidy() or dispose(), or lower the batch size.',
  ) {
    const requested = facts.requested > 0 ? showBytes(facts.requested) : 'working memory';
    const advice = facts.explanation ? `${facts.explanation} ${remedy}` : remedy;
    super(
      `Out of memory on ${facts.device}: tried to allocate ${requested}, ` +
        `with ${showBytes(facts.allocated)} allocated, ${showBytes(facts.reserved)} reserved ` +
        `and ${showBytes(facts.free)} free of ${showBytes(facts.total)}. ${advice}`,
    );
    this.device = facts.device;
    this.requested = facts.requested;
    this.allocated = facts.allocated;
    this.reserved = facts.reserved;
    this.free = facts.free;
    this.total = facts.total;
    if (facts.explanation) Object.defineProperty(this, 'explanation', { value: facts.explanation });
  }
}

/** A device cannot be used on this machine. */
export class DeviceUnavailableError extends Error {
  override readonly name = 'DeviceUnavailableError';
  readonly code = 'ERR_DEVICE_UNAVAILABLE';

  constructor(
    readonly device: Device,
    readonly reason: string,
  ) {
    super(`${device} is not available. ${reason}`);
  }
}

/** A module's compatibility check refused a move. Nothing was copied. */
export class DeviceCompatibilityError extends Error {
  override readonly name = 'DeviceCompatibilityError';
  readonly code = 'ERR_DEVICE_COMPATIBILITY';
  readonly device: Device;
  /** The name of the class whose check refused. */
  readonly moduleClass: string;
  readonly reason: string;

  constructor(facts: { device: Device; moduleClass: string; reason: string; remedy?: string }) {
    const reason = /[.!?]$/.test(facts.reason) ? facts.reason : `${facts.reason}.`;
    const remedy = facts.remedy ? ` ${facts.remedy}` : '';
    super(`${facts.moduleClass} cannot move to ${facts.device}: ${reason}${remedy}`);
    this.device = facts.device;
    this.moduleClass = facts.moduleClass;
    this.reason = facts.reason;
  }
}

/** A checkpoint cannot be read or written, or does not fit the model. */
export class CheckpointError extends Error {
  override readonly name = 'CheckpointError';
  readonly code = 'ERR_CHECKPOINT';
  /** The file at fault. A state dict in memory has none. */
  readonly file: string | undefined;
  /** The tensor at fault, if one is. */
  readonly key: string | undefined;
  readonly reason: string;
  /** The tensors that a failed load with `inPlace` has written to, wholly or in part. */
  readonly overwrittenKeys: readonly string[];

  constructor(facts: {
    file?: string;
    key?: string;
    reason: string;
    remedy: string;
    cause?: unknown;
    overwrittenKeys?: readonly string[];
  }) {
    // Any part may quote a file's text.
    const reason = showText(facts.reason, 8000);
    super(
      `${showText(facts.file ?? 'State dict', 1000)}: ${reason}. ${showText(facts.remedy, 1000)}`,
      facts.cause === undefined ? undefined : { cause: facts.cause },
    );
    this.file = facts.file;
    this.key = facts.key;
    this.overwrittenKeys = facts.overwrittenKeys ?? [];
    this.reason = reason;
    // Node prints an uncaught error's enumerable fields, and leaves direction marks unescaped.
    for (const field of ['file', 'key'] as const) {
      const text = this[field] ?? '';
      if (showText(text, 1000) !== text) Object.defineProperty(this, field, { enumerable: false });
    }
  }
}

const DEVICE_LOST =
  'The device is lost, with every tensor on it. Carry on with the CPU, or restart the process.';
const DEVICE_USABLE =
  'The device is still usable. If this repeats, run `npx module-device doctor`.';

/** For the results that lose no tensor, but will come again until the machine is put right. */
const CUDA_REMEDIES: Readonly<Partial<Record<number, string>>> = {
  2: 'Other processes have filled the GPU. Find them with `nvidia-smi`, or use another device.',
  46: 'Another process has the GPU to itself. Find it with `nvidia-smi`, or use another device.',
  218: 'The device is still usable. Correct the PTX, or compile it for this GPU.',
  221:
    "The driver's PTX compiler (on Linux, libnvidia-ptxjitcompiler.so.1) is missing. Reinstall " +
    'the driver, or pass that library into the container.',
  222: 'The PTX is newer than the driver. Update the driver, or compile with an older nvcc.',
  701: 'The device is still usable. Smaller blocks need fewer registers.',
  999: 'The driver is in a bad state, as after a suspend. Restart the process, or else reboot.',
};

/** A compiler's log quotes the PTX, which may hold anything. Only its line breaks stay as they are. */
function showLog(log: string): string {
  const lines = log.trim().replace(/\.$/, '').split(/\r?\n/);
  const shown = lines.slice(0, 20).map((line) => showText(line, 2000));
  return [...shown, ...(lines.length > shown.length ? ['…'] : [])].join('\n');
}

/** A call to the CUDA driver failed. */
export class CudaError extends Error {
  override readonly name = 'CudaError';
  readonly code = 'ERR_CUDA';
  /** The driver function, such as `cuLaunchKernel`. */
  readonly call: string;
  readonly result: number;
  /** The result's name, such as `CUDA_ERROR_ILLEGAL_ADDRESS`. */
  readonly resultName: string;
  /** Whether the GPU, with every tensor on it, is gone for the rest of the process. */
  readonly deviceLost: boolean;
  /** What else the driver said, such as the compiler's log for PTX that it refused. */
  readonly log: string;

  constructor(facts: {
    call: string;
    result: number;
    resultName: string;
    deviceLost: boolean;
    log: string;
  }) {
    const log = facts.log ? `: ${showLog(facts.log)}` : '';
    const remedy = facts.deviceLost ? DEVICE_LOST : (CUDA_REMEDIES[facts.result] ?? DEVICE_USABLE);
    super(`${facts.call} failed with ${facts.resultName} (${facts.result})${log}. ${remedy}`);
    this.call = facts.call;
    this.result = facts.result;
    this.resultName = facts.resultName;
    this.deviceLost = facts.deviceLost;
    this.log = facts.log;
  }
}

/** The WebGPU device was lost, or could not compile a shader. */
export class WebGpuError extends Error {
  override readonly name = 'WebGpuError';
  readonly code = 'ERR_WEBGPU';
  /** What Dawn or the driver said. */
  readonly reason: string;
  /** Whether the GPU, with every tensor on it, is gone for the rest of the process. */
  readonly deviceLost: boolean;

  constructor({ reason, deviceLost }: { reason: string; deviceLost: boolean }) {
    super(`WebGPU failed: ${showLog(reason)}. ${deviceLost ? DEVICE_LOST : DEVICE_USABLE}`);
    this.reason = reason;
    this.deviceLost = deviceLost;
  }
}

/** A tensor or module was used after it was released. */
export class DisposedError extends Error {
  override readonly name = 'DisposedError';
  readonly code = 'ERR_DISPOSED';

  constructor(
    /** What was used. */
    readonly subject: string,
    remedy = 'Dispose it later or, if tidy() released it, return it or keep() it.',
  ) {
    super(`${subject} was used after it was disposed. ${remedy}`);
  }
}

/** A module was asked to move during another move of its tree, or used during a load in place. */
export class ModuleBusyError extends Error {
  override readonly name = 'ModuleBusyError';
  readonly code = 'ERR_MODULE_BUSY';

  constructor(
    /** The module's class, or the path of the tensor that is being loaded. */
    readonly subject: string,
    readonly operation: string,
    circumstance = 'a move of its tensors is pending or running its hooks',
    remedy = 'Await that move first, or queue behind it with toAsync().',
  ) {
    super(`${subject} is busy: ${operation} cannot start while ${circumstance}. ${remedy}`);
  }
}
