#!/usr/bin/env bash
# Jobs of several processes on MPICH and on Open MPI. CI has no GPU for the real NCCL, so our
# declarations are compared with its header, and our calls go to a stand-in on simulated GPUs.
# Any arguments go to Jest.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

nccl=$MODULE_DEVICE_TOOLS/nccl/nvidia/nccl

compile() {
  g++ -std=c++17 -Wall -Wextra -Werror -Iaddon \
    -isystem "$nccl/include" \
    -isystem "$MODULE_DEVICE_TOOLS/cuda13/targets/x86_64-linux/include" "$@"
}

compile -fsyntax-only .ci/distributed/nccl_declarations.cc
compile -O1 -shared -fPIC .ci/distributed/nccl_stand_in.cc -o "$scratch/nccl.so" \
  -L build/Release -l:simulated_cuda.so -Wl,-rpath,"$PWD/build/Release" -ldl

source .ci/webgpu/env.sh
export MPICH_PREFIX=$MODULE_DEVICE_TOOLS/mpich OPEN_MPI_PREFIX=$MODULE_DEVICE_TOOLS/openmpi
export NCCL_STAND_IN=$scratch/nccl.so NCCL_LIBRARY=$nccl/lib/libnccl.so.2

# mpiexec listens on every interface, so it gets a network with nothing else on it.
unshare --net bash -c 'ip link set lo up && exec "$@"' - \
  npx jest --runInBand --ignoreProjects experimentalDecorators \
  --testMatch '**/distributed/*.check.ts' "$@"
