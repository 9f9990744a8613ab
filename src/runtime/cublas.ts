/** Which cuBLAS libraries to try, and what to tell the user when products run without it. */
import { IS_WINDOWS } from '../core/system';
import { warnOnce } from '../core/warnings';
import type { BlasProblem } from '../native/types';
import { installedLibraries } from './library-search';

/** Newest first. */
const FILE_NAMES = IS_WINDOWS
  ? ['cublas64_13.dll', 'cublas64_12.dll']
  : ['libcublas.so.13', 'libcublas.so.12'];

/** Below `site-packages`: NVIDIA's wheels for CUDA 13 and 12, and PyTorch's own copy on Windows. */
const WHEEL_FOLDERS = IS_WINDOWS
  ? ['nvidia/cu13/bin/x86_64', 'nvidia/cublas/bin', 'torch/lib']
  : ['nvidia/cu13/lib', 'nvidia/cublas/lib'];

const INSTALL =
  'Install it with `pip install nvidia-cublas-cu12`, `conda install libcublas` or the CUDA ' +
  'toolkit, or set MODULE_DEVICE_CUBLAS to its path.';

export interface BlasSearch {
  /** The libraries to try, in order. */
  readonly blasLibraries: readonly string[];
  /** Set when the library is not looked for: why not. */
  readonly whyNoBlas?: string;
  /** What to do if none loads. Without it, running without cuBLAS is intended, and no warning. */
  readonly blasRemedy?: string;
}

export function searchForBlas(usesSystemDriver: boolean, env = process.env): BlasSearch {
  const named = env.MODULE_DEVICE_CUBLAS;
  if (named === 'off') return { blasLibraries: [], whyNoBlas: 'MODULE_DEVICE_CUBLAS is off' };
  if (named) {
    const blasRemedy = `Point MODULE_DEVICE_CUBLAS at ${FILE_NAMES.join(' or ')}, or unset it.`;
    return { blasLibraries: [named], blasRemedy };
  }
  if (usesSystemDriver) {
    const wanted = { fileNames: FILE_NAMES, wheelFolders: WHEEL_FOLDERS };
    const blasLibraries = [...FILE_NAMES, ...installedLibraries(wanted, env)];
    return { blasLibraries, blasRemedy: INSTALL };
  }
  // cuBLAS opens a driver by itself, and only the user can know that it will find the same one.
  return {
    blasLibraries: [],
    whyNoBlas: 'cuBLAS is not looked for beside MODULE_DEVICE_CUDA_DRIVER',
    blasRemedy: 'Set MODULE_DEVICE_CUBLAS to a cuBLAS that works with that driver.',
  };
}

/** Why cuBLAS is not in use, given the addon's account of what it tried. */
export function explainNoBlas(search: BlasSearch, detail: string): string {
  return search.whyNoBlas ?? detail;
}

export function warnAboutBlas(search: BlasSearch, problem: BlasProblem, detail: string): void {
  if (problem !== 'missing') {
    const until = problem === 'paused' ? 'until it works again' : 'from now on';
    process.emitWarning(
      `cuBLAS failed (${detail}). Matrix products use the slower built-in kernel ${until}. Check ` +
        'that the library suits the GPU and its driver, and that the GPU has free memory.',
      { code: 'MODULE_DEVICE_CUBLAS' },
    );
  } else if (search.blasRemedy) {
    warnOnce(
      'MODULE_DEVICE_NO_CUBLAS',
      search.blasRemedy,
      'A large matrix product ran without cuBLAS, which is several times faster, most of all in ' +
        `half precision (${explainNoBlas(search, detail)}). ${search.blasRemedy} ` +
        'MODULE_DEVICE_CUBLAS=off silences this.',
    );
  }
}
