/**
 * - `mismatch`: the ranks made different calls. Nothing changed, and the group can go on.
 * - `library`: MPI is missing, or cannot talk to the launcher.
 * - `timeout`: a rank did not make its call in time.
 * - `left`: a rank closed the group, threw or exited while others went on.
 * - `communication`: MPI or NCCL failed.
 * - `closed`: the group was used after it ended.
 */
export type DistributedFailure =
  'mismatch' | 'library' | 'timeout' | 'left' | 'communication' | 'closed';

/** The ranks of a job could not work together. */
export class DistributedError extends Error {
  override readonly name = 'DistributedError';
  readonly code = 'ERR_DISTRIBUTED';

  constructor(
    /** The call that failed, such as `allReduce`. */
    readonly operation: string,
    readonly reason: DistributedFailure,
    explanation: string,
    options?: ErrorOptions,
  ) {
    super(`${operation}: ${explanation}`, options);
  }
}
