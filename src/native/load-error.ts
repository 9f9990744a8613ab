/** Why a native library did not load, and the remedy that fits how the package was installed. */
import { existsSync } from 'node:fs';
import path from 'node:path';
import { BINARY_FOLDER, BUILD_FOLDER, HERE, PACKAGE_FOLDER, systemName } from './binaries';

/** A bundler copies this code into a file elsewhere, and leaves the libraries behind. */
function isBundled(): boolean {
  return path.basename(HERE) !== 'native' || path.parse(__filename).name !== 'load-error';
}

/** pnpm keeps packages in `.pnpm` or its store. With a flat layout, it leaves a file beside them. */
function isInstalledByPnpm(): boolean {
  const isInStore = /[\\/](\.pnpm|pnpm[\\/]store)[\\/]/.test(PACKAGE_FOLDER);
  return isInStore || existsSync(path.join(PACKAGE_FOLDER, '..', '.modules.yaml'));
}

function causeOf(file: string): string {
  if (BINARY_FOLDER !== BUILD_FOLDER) {
    return `The prebuilt binary for ${systemName()} does not suit this system, so it needs a build.`;
  }
  if (existsSync(file)) return 'It may have been built on another system.';
  return `This copy has no prebuilt binary for ${systemName()}, and no install script has built one.`;
}

function remedyFor(file: string): string {
  if (process.env.MODULE_DEVICE_BINARIES) {
    return `Point MODULE_DEVICE_BINARIES at a folder of binaries for ${systemName()}, or unset it.`;
  }
  if (isBundled()) {
    return (
      'The package was bundled, without its native libraries. Mark it external (esbuild: ' +
      '`--external:module-device`; webpack: `externals`), and install it where the bundle runs.'
    );
  }
  const cause = causeOf(file);
  if (existsSync(path.join(PACKAGE_FOLDER, 'src'))) return `${cause} Run \`npm run build:addon\`.`;
  if (!isInstalledByPnpm()) return `${cause} Run \`npm rebuild module-device\`.`;
  if (existsSync(BUILD_FOLDER)) return `${cause} Run \`pnpm rebuild module-device\`.`;
  return `${cause} Run \`pnpm approve-builds\`, and choose module-device.`;
}

export function loadError(library: 'addon' | 'simulator', file: string, cause: unknown): Error {
  const detail = (cause as Error).message.split('\n')[0];
  const message = `module-device could not load its ${library} (${detail}). ${remedyFor(file)}`;
  return new Error(message, { cause });
}
