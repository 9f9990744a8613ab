/** Finding MPI and NCCL. Neither is loaded until a job, or `doctor`, asks for it. */
import { realpathSync } from 'node:fs';
import path from 'node:path';
import { native } from '../../native/addon';
import { usesSystemDriver } from '../cuda-driver';
import { installedLibraries, type WantedLibrary } from '../library-search';
import type { Launcher } from './launcher';

/** A library that loaded, or else why none did and what to do. */
export type LibrarySearch =
  | { readonly library: string; readonly version: string; readonly unavailableReason?: undefined }
  | { readonly library?: undefined; readonly unavailableReason: string };

/** By `process.platform`. */
const MPI_FILES: Readonly<Partial<Record<string, Record<string, string[]>>>> = {
  linux: {
    MPICH: ['libmpi.so.12', 'libmpich.so.12'],
    'Open MPI': ['libmpi.so.40'],
    standard: ['libmpi_abi.so.1'],
  },
  darwin: {
    MPICH: ['libmpi.12.dylib'],
    'Open MPI': ['libmpi.40.dylib'],
    standard: ['libmpi_abi.1.dylib'],
  },
};

const NCCL: WantedLibrary = { fileNames: ['libnccl.so.2'], wheelFolders: ['nvidia/nccl/lib'] };

function firstThatLoads(
  libraries: readonly string[],
  versionOf: (library: string) => string,
  explain: (cause: string) => string,
): LibrarySearch {
  const failures: string[] = [];
  for (const library of libraries) {
    try {
      return { library, version: versionOf(library) };
    } catch (error) {
      const { message } = error as Error;
      failures.push(message.includes(library) ? message : `${library}: ${message}`);
    }
  }
  return { unavailableReason: explain(failures.at(0) ?? 'it has no known name on this system') };
}

/** A launcher's library lies beside it, whether or not that is on the PATH. */
function launcherPrefixes(): string[] {
  try {
    return [path.resolve(realpathSync(`/proc/${process.ppid}/exe`), '..', '..')];
  } catch {
    return [];
  }
}

function mpiCandidates(launcher: Launcher | undefined, env: NodeJS.ProcessEnv): string[] {
  const files = MPI_FILES[process.platform] ?? {};
  const family = launcher?.family;
  const fileNames = Object.entries(files)
    .filter(([kind]) => !family || kind === family || kind === 'standard')
    .flatMap(([, names]) => names);
  const prefixes = launcher ? launcherPrefixes() : [];
  // The system's loader comes last, since it may know another MPI than the one that was chosen.
  return [...installedLibraries({ fileNames, prefixes }, env), ...fileNames];
}

/**
 * To learn of unmapped memory, UCX and Open MPI overwrite the code of libc's `munmap` and `madvise`.
 * That is unsafe while another thread is inside one, and V8's threads call them at any time.
 */
function keepLibcUnpatched(): void {
  process.env.UCX_MEM_EVENTS ??= 'no';
  process.env.OMPI_MCA_memory ??= '^patcher';
}

export function findMpi(launcher: Launcher | undefined, env = process.env): LibrarySearch {
  keepLibcUnpatched();
  const named = env.MODULE_DEVICE_MPI;
  const remedy = named
    ? "Point MODULE_DEVICE_MPI at the launcher's libmpi, or unset it."
    : `Install ${launcher?.family ?? 'MPICH or Open MPI'}, or set MODULE_DEVICE_MPI to the path ` +
      "of the launcher's libmpi.";
  return firstThatLoads(
    named ? [named] : mpiCandidates(launcher, env),
    (library) => native().mpiVersion(library).replace(/\s+/g, ' ').trim(),
    (cause) => `No MPI library could be loaded (${cause}). ${remedy}`,
  );
}

function ncclVersion(library: string): string {
  const code = native().ncclVersion(library);
  return [Math.floor(code / 10000), Math.floor(code / 100) % 100, code % 100].join('.');
}

export function findNccl(env = process.env): LibrarySearch {
  const named = env.MODULE_DEVICE_NCCL;
  if (named === 'off') return { unavailableReason: 'MODULE_DEVICE_NCCL is off.' };
  // NCCL opens the system's driver by itself.
  if (!named && !usesSystemDriver()) {
    return {
      unavailableReason:
        'NCCL is not looked for beside a simulated or named CUDA driver. Set MODULE_DEVICE_NCCL ' +
        'to one that works with that driver.',
    };
  }
  const remedy = named
    ? 'Point MODULE_DEVICE_NCCL at libnccl.so.2, or unset it.'
    : 'Install it with `pip install nvidia-nccl-cu12`, or set MODULE_DEVICE_NCCL to its path.';
  return firstThatLoads(
    named ? [named] : [...NCCL.fileNames, ...installedLibraries(NCCL, env)],
    ncclVersion,
    (cause) => `NCCL could not be loaded (${cause}). ${remedy}`,
  );
}
