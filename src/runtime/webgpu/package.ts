/** Finds Dawn in npm's `webgpu` package, an optional peer dependency. */
import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { PACKAGE_FOLDER } from '../../native/binaries';

const INSTALL = 'Run `npm install webgpu@0.4.0`.';

function isPackage(folder: string): boolean {
  return existsSync(path.join(folder, 'package.json'));
}

/** A linked or cloned copy of this library cannot see the program's packages, so it tries both. */
function searchForPackage(): string | undefined {
  return [PACKAGE_FOLDER, process.cwd()]
    .flatMap((from) => createRequire(path.resolve(from, 'index.js')).resolve.paths('webgpu') ?? [])
    .map((modules) => path.join(modules, 'webgpu'))
    .find(isPackage);
}

/**
 * The path of Dawn's native library. The package's own entry is an ES module, which cannot be
 * required. The error says what to do if there is none.
 */
export function findDawn(): string {
  const setting = process.env.MODULE_DEVICE_WEBGPU;
  if (setting === 'off') throw new Error('MODULE_DEVICE_WEBGPU is off. Unset it.');
  if (setting && !isPackage(setting)) {
    throw new Error(
      `MODULE_DEVICE_WEBGPU is ${setting}, which holds no package. Set it to the folder of the ` +
        'webgpu package, or unset it.',
    );
  }
  const folder = setting || searchForPackage();
  if (!folder) throw new Error(`The webgpu package is not installed. ${INSTALL}`);

  const manifest = readFileSync(path.join(folder, 'package.json'), 'utf8');
  const { version } = JSON.parse(manifest) as { version: string };
  if (/^0\.[0-3]\./.test(version)) {
    throw new Error(`The webgpu package is version ${version}, which is too old. ${INSTALL}`);
  }

  const system = `${process.platform}-${process.platform === 'darwin' ? 'universal' : process.arch}`;
  const library = path.resolve(folder, 'dist', `${system}.dawn.node`);
  if (existsSync(library)) return library;
  throw new Error(`The webgpu package (${version}) has no library for ${system}. Use 'cpu'.`);
}
