/** Where pip, conda and the CUDA toolkit put cuBLAS, which the system's own search may not know. */
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import path from 'node:path';
import { IS_WINDOWS } from '../core/system';

/** Newest first. */
export const BLAS_FILE_NAMES = IS_WINDOWS
  ? ['cublas64_13.dll', 'cublas64_12.dll']
  : ['libcublas.so.13', 'libcublas.so.12'];

/** Below `site-packages`: NVIDIA's wheels for CUDA 13 and 12, and PyTorch's own copy on Windows. */
const WHEEL_FOLDERS = IS_WINDOWS
  ? ['nvidia/cu13/bin/x86_64', 'nvidia/cublas/bin', 'torch/lib']
  : ['nvidia/cu13/lib', 'nvidia/cublas/lib'];

/** Below a toolkit or a conda environment on Windows. CUDA 13 added `x64`. */
const DLL_FOLDERS = ['bin/x64', 'bin', 'Library/bin/x64', 'Library/bin'];

/** The folders in `parent` whose names start so. */
function foldersIn(parent: string, start: string): string[] {
  try {
    const names = readdirSync(parent).filter((name) => name.startsWith(start));
    return names.map((name) => path.join(parent, name));
  } catch {
    return [];
  }
}

/** Relative entries are left out: no library is loaded from wherever the program was started. */
function absolutePaths(...lists: (string | undefined)[]): string[] {
  const entries = lists.flatMap((list) => list?.split(path.delimiter) ?? []);
  return entries.filter((entry) => path.isAbsolute(entry));
}

function below(parents: string[], ...names: string[]): string[] {
  return parents.flatMap((parent) => names.map((name) => path.join(parent, name)));
}

/** The roots of the Python environments and toolkits that the user chose. */
function chosenPrefixes(env: NodeJS.ProcessEnv): string[] {
  return [
    ...absolutePaths(env.VIRTUAL_ENV, env.CONDA_PREFIX, env.CUDA_HOME, env.CUDA_PATH),
    ...absolutePaths(env.PATH).map((folder) => path.dirname(folder)),
  ];
}

function posixFolders(env: NodeJS.ProcessEnv): string[] {
  const prefixes = new Set([
    ...chosenPrefixes(env),
    ...below(absolutePaths(env.HOME), '.local'),
    ...foldersIn('/usr/local', 'cuda'),
    '/opt/cuda',
    '/usr/local',
    '/usr',
  ]);
  return [...prefixes].flatMap((prefix) => {
    const own = below([prefix], 'lib', 'lib64');
    const pythons = own.flatMap((folder) => foldersIn(folder, 'python3'));
    return [...own, ...below(below(pythons, 'site-packages', 'dist-packages'), ...WHEEL_FOLDERS)];
  });
}

function windowsFolders(env: NodeJS.ProcessEnv): string[] {
  const subfolders = (variable: string | undefined, folder: string, start: string) =>
    below(absolutePaths(variable), folder).flatMap((parent) => foldersIn(parent, start));
  // DLLs lie on the PATH, and so does the root of a Python.
  const onPath = absolutePaths(env.PATH);
  const prefixes = new Set([
    ...chosenPrefixes(env),
    ...onPath,
    ...subfolders(env.APPDATA, 'Python', 'Python3'),
    ...subfolders(env.LOCALAPPDATA, 'Programs/Python', 'Python3'),
    ...subfolders(env.ProgramFiles, 'NVIDIA GPU Computing Toolkit/CUDA', 'v'),
  ]);
  const inPrefixes = [...prefixes].flatMap((prefix) => [
    ...below([prefix], ...DLL_FOLDERS),
    ...below(below([prefix], 'Lib/site-packages', 'site-packages'), ...WHEEL_FOLDERS),
  ]);
  return [...inPrefixes, ...onPath];
}

export function installedBlasLibraries(env: NodeJS.ProcessEnv): string[] {
  const folders = [
    ...(IS_WINDOWS ? windowsFolders(env) : posixFolders(env)),
    ...below(absolutePaths(env.PYTHONPATH), ...WHEEL_FOLDERS),
  ];
  // `lib64` is often a link to `lib`, and a library that fails should be tried only once.
  const distinct = new Set(
    folders.filter((folder) => existsSync(folder)).map((folder) => realpathSync(folder)),
  );
  return below([...distinct], ...BLAS_FILE_NAMES).filter((file) => existsSync(file));
}
