/** Finds the addon and the simulator for this system: a local build, or else a prebuilt pair. */
import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';

/** The folder of this file. A bundle that is an ES module has no `__dirname`. */
export const HERE = typeof __dirname === 'string' ? __dirname : '.';

export const PACKAGE_FOLDER = path.join(HERE, '..', '..');

/** Where a build from source leaves them. */
export const BUILD_FOLDER = path.join(PACKAGE_FOLDER, 'build', 'Release');

const ADDON_FILE = 'module_device.node';

const SIMULATOR_EXTENSIONS: Partial<Record<string, string>> = { darwin: 'dylib', win32: 'dll' };
const SIMULATOR_FILE = `simulated_cuda.${SIMULATOR_EXTENSIONS[process.platform] ?? 'so'}`;

/** The C library of this process. A system can have both, so the one that is mapped decides. */
function linuxLibc(): 'glibc' | 'musl' {
  try {
    const mapped = readFileSync('/proc/self/maps', 'latin1');
    return /\/libc(\.so\.6|-2\.\d+\.so)/.test(mapped) ? 'glibc' : 'musl';
  } catch {
    return existsSync('/etc/alpine-release') ? 'musl' : 'glibc';
  }
}

/** This system's name among the folders of `prebuilds`, such as `linux-x64-glibc`. */
export function systemName(): string {
  const libc = process.platform === 'linux' ? [linuxLibc()] : [];
  return [process.platform, process.arch, ...libc].join('-');
}

export function prebuiltFolder(): string {
  return path.join(PACKAGE_FOLDER, 'prebuilds', systemName());
}

function chooseFolder(): string {
  const named = process.env.MODULE_DEVICE_BINARIES;
  if (named) return path.resolve(named);

  const isIn = (folder: string) =>
    [ADDON_FILE, SIMULATOR_FILE].every((file) => existsSync(path.join(folder, file)));
  if (isIn(BUILD_FOLDER)) return BUILD_FOLDER;
  const prebuilt = prebuiltFolder();
  return isIn(prebuilt) ? prebuilt : BUILD_FOLDER;
}

export const BINARY_FOLDER = chooseFolder();
export const ADDON_PATH = path.join(BINARY_FOLDER, ADDON_FILE);
export const SIMULATOR_PATH = path.join(BINARY_FOLDER, SIMULATOR_FILE);
