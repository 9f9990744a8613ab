/** The `@module_device` class decorator. */
import { checkBoolean, checkFunction, checkOptions, show } from '../core/checks';
import type { Device } from '../core/device';
import type { Module } from '../module/module';
import {
  declare,
  settingsOf,
  type CompatibilityRule,
  type DeviceDeclaration,
  type TransferHook,
} from '../module/settings';
import { DUMMY_NAME, findState, stateOf } from '../module/state';
import { deviceOf, devicesOf } from '../module/summary';
import { hiddenPropertyError } from '../module/tracking';
import { checkModuleClass, type ClassContext, type ModuleClass } from './class-target';

/** A property whose name the compiler knows. Of a mere `string`, nothing can be said. */
type Property<Name extends string, Value> = string extends Name
  ? unknown
  : { readonly [N in Name]: Value };

/** A module that declares its device property under the name `Name`. */
type WithDevice<Name extends string = 'device'> = Module & Property<Name, Device>;

/** What a hook whose parameter has no annotation knows of its module. */
type Decorated<Name extends string, ListName extends string> = WithDevice<Name> &
  Property<ListName, readonly Device[]>;

/** The options of `@module_device`. */
export interface ModuleDeviceOptions<
  Name extends string = 'device',
  ListName extends string = 'devices',
  M extends Module = Decorated<Name, ListName>,
> {
  /** The name of the read-only `Device` where inputs belong. Default: `'device'`. */
  devicePropertyName?: Name;
  /** The name of the frozen list of every device that the module spans. Default: `'devices'`. */
  devicesPropertyName?: ListName;
  /** Runs once after each move that changes the device of a parameter or buffer in the tree. */
  onDeviceTransfer?: TransferHook<M>;
  /** Checks the device and its room before anything is copied. A function adds a rule. */
  compatibilityCheck?: boolean | CompatibilityRule<M>;
  /** Whether `_dummy` is in `stateDict()`. Default: true. */
  persistentDummy?: boolean;
}

/** The settings in force for a class. Where it was decorated more than once, the latest count. */
export interface DeviceMetadata {
  readonly devicePropertyName: string;
  readonly devicesPropertyName: string;
  readonly onDeviceTransfer: TransferHook | undefined;
  readonly compatibilityCheck: boolean | CompatibilityRule;
  readonly persistentDummy: boolean;
}

type NameOption = 'devicePropertyName' | 'devicesPropertyName';

const CALLER = '@module_device';
const OPTIONS = [
  'devicePropertyName',
  'devicesPropertyName',
  'onDeviceTransfer',
  'compatibilityCheck',
  'persistentDummy',
];

/** Members that are not on the prototype yet when a class is decorated. */
const RESERVED_NAMES = ['forward', 'training', DUMMY_NAME];

const READERS: Readonly<Record<NameOption, (module: Module) => unknown>> = {
  devicePropertyName: deviceOf,
  devicesPropertyName: devicesOf,
};

function checkName(option: NameOption, name: unknown): string {
  if (typeof name === 'string' && name !== '') return name;
  throw new TypeError(`${CALLER}: ${option} must be a name such as 'myDevice', not ${show(name)}.`);
}

function parseOptions(options: unknown): DeviceDeclaration {
  checkOptions(CALLER, options, OPTIONS);
  const given = (options ?? {}) as Partial<DeviceDeclaration>;
  const { onDeviceTransfer, compatibilityCheck, persistentDummy } = given;

  if (onDeviceTransfer !== undefined) checkFunction(CALLER, 'onDeviceTransfer', onDeviceTransfer);
  if (persistentDummy !== undefined) checkBoolean(CALLER, 'persistentDummy', persistentDummy);
  if (!['undefined', 'boolean', 'function'].includes(typeof compatibilityCheck)) {
    throw new TypeError(
      `${CALLER}: compatibilityCheck must be true, false or a function, ` +
        `not ${show(compatibilityCheck)}.`,
    );
  }

  const devicePropertyName = checkName('devicePropertyName', given.devicePropertyName ?? 'device');
  const devicesPropertyName = checkName(
    'devicesPropertyName',
    given.devicesPropertyName ?? 'devices',
  );
  if (devicePropertyName === devicesPropertyName) {
    throw new TypeError(
      `${CALLER}: both properties would be called '${devicePropertyName}'. ` +
        'Give devicePropertyName and devicesPropertyName different names.',
    );
  }
  return {
    devicePropertyName,
    devicesPropertyName,
    onDeviceTransfer,
    compatibilityCheck,
    persistentDummy,
  };
}

function checkNameIsFree(moduleClass: ModuleClass, option: NameOption, name: string): void {
  const isInherited = settingsOf(moduleClass).properties.get(name) === option;
  if (isInherited || !(name in moduleClass.prototype || RESERVED_NAMES.includes(name))) return;
  throw new TypeError(
    `${CALLER}: a property '${name}' would hide ${moduleClass.name}.${name}. ` +
      `Choose another name, as in { ${option}: 'my${name[0].toUpperCase()}${name.slice(1)}' }.`,
  );
}

function defineProperty(moduleClass: ModuleClass, option: NameOption, name: string): void {
  if (name in moduleClass.prototype) return;
  const read = READERS[option];
  Object.defineProperty(moduleClass.prototype, name, {
    configurable: true,
    get(this: Module) {
      // Debuggers and mocking tools read accessors off the prototype itself.
      return findState(this) ? read(this) : undefined;
    },
    set(this: Module) {
      throw hiddenPropertyError(stateOf(this), name);
    },
  });
}

function decorate(target: unknown, declaration: DeviceDeclaration): unknown {
  const moduleClass = checkModuleClass('module_device', target);
  const options = Object.keys(READERS) as NameOption[];
  for (const option of options) checkNameIsFree(moduleClass, option, declaration[option]);
  for (const option of options) defineProperty(moduleClass, option, declaration[option]);
  declare(moduleClass).device.push(declaration);
  return target;
}

/**
 * Gives a `Module` subclass `device` and `devices` properties that are never stale, transfer hooks, a
 * compatibility check and a `_dummy` buffer. The class must say `declare readonly device: Device`.
 */
export function module_device<Class extends ModuleClass<WithDevice>>(
  target: Class,
  context?: ClassContext,
): Class;
/** As the bare decorator, with options. In plain JavaScript, call `module_device(options)(Class)`. */
export function module_device<
  Name extends string = 'device',
  ListName extends string = 'devices',
  M extends Module = Decorated<Name, ListName>,
>(
  options?: ModuleDeviceOptions<Name, ListName, M>,
): <Class extends ModuleClass<WithDevice<Name>>>(target: Class, context?: ClassContext) => Class;
export function module_device(targetOrOptions?: unknown, context?: unknown): unknown {
  const isBare = typeof targetOrOptions === 'function' || context !== undefined;
  if (isBare) return decorate(targetOrOptions, parseOptions(undefined));

  const declaration = parseOptions(targetOrOptions);
  return (target: unknown) => decorate(target, declaration);
}

/** The settings of a class, inherited ones included, or `undefined` if it is not decorated. */
export function getDeviceMetadata(moduleClass: ModuleClass): DeviceMetadata | undefined {
  checkFunction('getDeviceMetadata', 'its argument, a class,', moduleClass);
  const { device, rules, checksCompatibility, persistentDummy } = settingsOf(moduleClass);
  const latest = device.at(-1);
  if (!latest) return undefined;
  return Object.freeze({
    devicePropertyName: latest.devicePropertyName,
    devicesPropertyName: latest.devicesPropertyName,
    onDeviceTransfer: device.findLast((each) => each.onDeviceTransfer)?.onDeviceTransfer,
    compatibilityCheck: rules.at(-1) ?? checksCompatibility,
    persistentDummy,
  });
}
