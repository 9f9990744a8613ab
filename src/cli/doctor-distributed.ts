/** What `doctor` says of the libraries for jobs of several processes. Neither is needed otherwise. */
import { findLauncher } from '../runtime/collectives/launcher';
import { findMpi, findNccl, type LibrarySearch } from '../runtime/collectives/libraries';

export interface DistributedReport {
  mpi: LibrarySearch;
  nccl: LibrarySearch;
}

export function examineDistributed(): DistributedReport {
  return { mpi: findMpi(findLauncher()), nccl: findNccl() };
}

function describe(search: LibrarySearch, use: string): string {
  return search.library === undefined
    ? `not found, and needed only ${use}. ${search.unavailableReason}`
    : `${search.version}, in ${search.library}`;
}

export function distributedRows({ mpi, nccl }: DistributedReport): string[][] {
  return [
    ['MPI', describe(mpi, 'under a launcher')],
    ['NCCL', describe(nccl, 'for GPUs under a launcher')],
  ];
}
