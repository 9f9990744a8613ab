/** Device maps and memory budgets, as users write them and as they are parsed. */
import { types } from 'node:util';
import { isPlainObject, show } from '../core/checks';
import {
  CPU,
  isAccelerator as isAcceleratorDevice,
  parseDevice,
  type Device,
  type DeviceLike,
} from '../core/device';
import { parseSize, showBytes, type Size } from '../core/size';
import { showText } from '../core/text';

/** From the path of a module or tensor, where `''` is the root, to a GPU, `'cpu'` or `'disk'`. */
export type DeviceMap = Readonly<Record<string, DeviceLike>>;

/** How much of each GPU, `'cpu'` and `'disk'` the weights may take. A GPU left out is not used. */
export type MaxMemory = Readonly<Record<string, Size>>;

export const DISK = 'disk';

/** Where a weight is stored. */
export type Place = Device | typeof DISK;

/** A parsed `MaxMemory`, in bytes. */
export type Budgets = ReadonlyMap<Place, number>;

export function isAccelerator(place: Place | undefined): place is Device & { index: number } {
  return place !== undefined && place !== DISK && isAcceleratorDevice(place);
}

/** With the exact count too, since two amounts that differ a little would otherwise read the same. */
export function showExactly(bytes: number): string {
  return bytes < 1024 ? showBytes(bytes) : `${showBytes(bytes)} (${bytes} bytes)`;
}

function parsePlace(caller: string, subject: string, spec: unknown): Place {
  if (typeof spec === 'string' && spec.trim().toLowerCase() === DISK) return DISK;
  const device = parseDevice(spec);
  if (device === CPU || isAccelerator(device)) return device;
  throw new TypeError(
    `${caller}: ${subject} ${show(spec)}, which is no device for weights. ` +
      `Use 'cuda:N', 'cpu' or 'disk', or 'webgpu'.`,
  );
}

function entriesOf(caller: string, name: string, value: unknown, example: string) {
  if (isPlainObject(value)) return Object.entries(value);
  const remedy = types.isMap(value) ? 'Convert it with Object.fromEntries().' : `Write ${example}.`;
  throw new TypeError(`${caller}: ${name} must be a plain object, not ${show(value)}. ${remedy}`);
}

export function parseDeviceMap(caller: string, deviceMap: unknown): Map<string, Place> {
  const example = `one such as { encoder: 'cuda:0', head: 'cpu' }, or get one from inferDeviceMap()`;
  return new Map(
    entriesOf(caller, 'the device map', deviceMap, example).map(([path, spec]) => [
      path,
      parsePlace(caller, `the device map sends '${showText(path)}' to`, spec),
    ]),
  );
}

export function parseMaxMemory(caller: string, maxMemory: unknown): Budgets | undefined {
  if (maxMemory === undefined) return undefined;
  const example = `one such as { 'cuda:0': '8GiB', cpu: '32GiB' }`;
  const budgets = new Map<Place, number>();
  for (const [key, size] of entriesOf(caller, 'maxMemory', maxMemory, example)) {
    // An object's keys are strings, also in { 0: '8GiB' }.
    const place = parsePlace(caller, 'maxMemory names', /^\d+$/.test(key) ? Number(key) : key);
    if (budgets.has(place)) {
      throw new TypeError(`${caller}: maxMemory names ${place} twice. Keep one of the two.`);
    }
    budgets.set(place, parseSize(`${caller}: maxMemory['${showText(key)}']`, size));
  }
  return budgets;
}
