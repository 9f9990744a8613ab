/** Which cuBLAS libraries to try, and what to tell the user when products run without it. */
import { warnOnce } from '../core/warnings';
import type { BlasProblem } from '../native/types';
import { BLAS_FILE_NAMES, installedBlasLibraries } from './cublas-locations';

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
    const blasRemedy = `Point MODULE_DEVICE_CUBLAS at ${BLAS_FILE_NAMES.join(' or ')}, or unset it.`;
    return { blasLibraries: [named], blasRemedy };
  }
  if (usesSystemDriver) {
    return {
      blasLibraries: [...BLAS_FILE_NAMES, ...installedBlasLibraries(env)],
      blasRemedy: INSTALL,
    };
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
