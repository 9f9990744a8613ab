/** Where pip, conda and toolkits put a library, which the system's own search may not know. */
import { existsSync, readdirSync, realpathSync } from 'node:fs';
import path from 'node:path';
import { IS_WINDOWS } from '../core/system';

export interface WantedLibrary {
  /** In order of preference. */
  readonly fileNames: readonly string[];
  /** Where Python wheels put it, below `site-packages`. */
  readonly wheelFolders?: readonly string[];
  /** Installations to look in before the usual ones. */
  readonly prefixes?: readonly string[];
}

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

/** In a worker on Windows a variable's name keeps its case, and there it is usually `Path`. */
function foldersOnPath(env: NodeJS.ProcessEnv): string[] {
  return absolutePaths(env.PATH ?? (IS_WINDOWS ? env.Path : undefined));
}

/** Windows may let a user into a folder, but not look at one above it. */
function withoutLinks(folder: string): string {
  try {
    return realpathSync(folder);
  } catch {
    return folder;
  }
}

function below(parents: string[], ...names: string[]): string[] {
  return parents.flatMap((parent) => names.map((name) => path.join(parent, name)));
}

/** The roots of the Python environments and toolkits that the user chose. */
function chosenPrefixes(env: NodeJS.ProcessEnv): string[] {
  return [
    ...absolutePaths(env.VIRTUAL_ENV, env.CONDA_PREFIX, env.CUDA_HOME, env.CUDA_PATH),
    ...foldersOnPath(env).map((folder) => path.dirname(folder)),
  ];
}

function posixFolders(wanted: Required<WantedLibrary>, env: NodeJS.ProcessEnv): string[] {
  const prefixes = new Set([
    ...wanted.prefixes,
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
    return [
      ...own,
      ...below(below(pythons, 'site-packages', 'dist-packages'), ...wanted.wheelFolders),
    ];
  });
}

function windowsFolders(wanted: Required<WantedLibrary>, env: NodeJS.ProcessEnv): string[] {
  const subfolders = (variable: string | undefined, folder: string, start: string) =>
    below(absolutePaths(variable), folder).flatMap((parent) => foldersIn(parent, start));
  // DLLs lie on the PATH, and so does the root of a Python.
  const onPath = foldersOnPath(env);
  const prefixes = new Set([
    ...wanted.prefixes,
    ...chosenPrefixes(env),
    ...onPath,
    ...subfolders(env.APPDATA, 'Python', 'Python3'),
    ...subfolders(env.LOCALAPPDATA, 'Programs/Python', 'Python3'),
    ...subfolders(env.ProgramFiles, 'NVIDIA GPU Computing Toolkit/CUDA', 'v'),
  ]);
  const inPrefixes = [...prefixes].flatMap((prefix) => [
    ...below([prefix], ...DLL_FOLDERS),
    ...below(below([prefix], 'Lib/site-packages', 'site-packages'), ...wanted.wheelFolders),
  ]);
  return [...inPrefixes, ...onPath];
}

/** The paths of the copies that exist, the likeliest first. */
export function installedLibraries(library: WantedLibrary, env: NodeJS.ProcessEnv): string[] {
  const wanted = { wheelFolders: [], prefixes: [], ...library };
  const folders = [
    ...(IS_WINDOWS ? windowsFolders(wanted, env) : posixFolders(wanted, env)),
    ...below(absolutePaths(env.PYTHONPATH), ...wanted.wheelFolders),
  ];
  // `lib64` is often a link to `lib`, and a library that fails should be tried only once.
  const distinct = new Set(folders.filter((folder) => existsSync(folder)).map(withoutLinks));
  return below([...distinct], ...wanted.fileNames).filter((file) => existsSync(file));
}
