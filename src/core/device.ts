/** Names of devices. Whether one exists on this machine is the runtime's business. */
import './ambient';
import { inspect } from 'node:util';
import { show } from './checks';

/**
 * The declared type of `device.type`. `meta` holds shapes and no data. It never gains a member, since
 * that would break a program that switches over it. `AnyDeviceType` has them all.
 */
export type DeviceType = 'cpu' | 'cuda' | 'meta' | 'mps';

/** Every kind of device. Assign `device.type` to this type to compare it with `'webgpu'`. */
export type AnyDeviceType = DeviceType | 'webgpu';

/** A `Device`, its name (`'cuda:1'`), or the index of a CUDA device. */
export type DeviceLike = Device | string | number;

/** A place where tensors live. Devices are interned, so `===` compares them. */
export interface Device {
  readonly type: DeviceType;
  /** Which GPU. Only accelerators have an index. */
  readonly index: number | undefined;
  toString(): string;
  toJSON(): string;
}

class InternedDevice implements Device {
  constructor(
    readonly type: DeviceType,
    readonly index: number | undefined,
  ) {
    Object.freeze(this);
  }

  toString(): string {
    return this.index === undefined ? this.type : `${this.type}:${this.index}`;
  }

  toJSON(): string {
    return this.toString();
  }

  [inspect.custom](): string {
    return this.toString();
  }
}

export const CPU: Device = new InternedDevice('cpu', undefined);
export const META: Device = new InternedDevice('meta', undefined);

const devicesByName = new Map<string, Device>([
  ['cpu', CPU],
  ['meta', META],
  ['mps', new InternedDevice('mps', undefined)],
]);

export const DEVICE_FORMS = `'cpu', 'cuda', 'cuda:N', 'meta', 'mps', 'webgpu', a CUDA index or a Device`;

const acceleratorTypes = new Set(['cuda', 'webgpu']);

/** Makes `type` and `type:N` names of devices. */
export function addAcceleratorType(type: string): void {
  acceleratorTypes.add(type);
}

/** Whether a name is an accelerator's. Those, and only those, have an index. */
export function isAccelerator(target: Device): boolean {
  return target.index !== undefined;
}

function acceleratorDevice(type: string, index: number): Device | undefined {
  if (!acceleratorTypes.has(type) || !Number.isSafeInteger(index) || index < 0) return undefined;
  const name = `${type}:${index}`;
  if (!devicesByName.has(name)) {
    // The absolute value, so that -0 becomes 0.
    devicesByName.set(name, new InternedDevice(type as DeviceType, Math.abs(index)));
  }
  return devicesByName.get(name);
}

/** The device that `spec` names, if it names one. */
export function parseDevice(spec: unknown): Device | undefined {
  if (spec instanceof InternedDevice) return spec;
  if (typeof spec === 'number') return acceleratorDevice('cuda', spec);
  if (typeof spec !== 'string') return undefined;

  const name = spec.trim().toLowerCase();
  if (process.platform === 'darwin' && /^mps(:0)?$/.test(name))
    return acceleratorDevice('webgpu', 0);
  const known = devicesByName.get(name);
  if (known) return known;
  const match = /^([a-z]+)(?::(0|[1-9]\d*))?$/.exec(name);
  return match ? acceleratorDevice(match[1], Number(match.at(2) ?? 0)) : undefined;
}

/**
 * The device named by `'cpu'`, `'cuda'`, `'cuda:1'`, `'webgpu'`, `'meta'`, `'mps'` or a CUDA index,
 * in any letter case. On macOS `'mps'` is `webgpu:0`. It does not check that the device exists.
 */
export function device(spec: DeviceLike): Device {
  const parsed = parseDevice(spec);
  if (parsed) return parsed;
  throw new TypeError(`${show(spec)} is not a device. Use ${DEVICE_FORMS}.`);
}

/** As `device`, where only a GPU will do. */
export function gpuDevice(caller: string, spec: DeviceLike = 0): Device {
  const parsed = device(spec);
  if (parsed.type === 'cuda') return parsed;
  throw new TypeError(`${caller}: ${parsed} is not a CUDA device. Pass 'cuda:N' or an index.`);
}
