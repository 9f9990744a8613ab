#!/usr/bin/env bash
# Only addon/platform calls the operating system, so that a port adds files there and nowhere else.
# The simulator is a library of its own, and shares no code with the addon.
set -euo pipefail

portable=(':(glob)addon/**' ':!addon/platform/*/*' ':!addon/simulator' ':!addon/cuda/ptx')

# C++'s own headers have no extension. These others are the compiler's, Node's and CUDA's.
allowed='<(math|immintrin|emmintrin|cpuid|arm_neon|napi|node_api|cuda_fp16|cuda_bf16|mma)\.h>'
header='#\s*include\s*<.*\.h>'
system_path='"/(proc|sys|dev)/'
posix_only='\b(aligned_alloc|posix_memalign)\b'

found=$(git grep --untracked -nE "$header|$system_path|$posix_only" -- "${portable[@]}")
if grep -vE "$allowed" <<<"$found"; then
  echo 'These lines belong behind a header of addon/platform.' >&2
  exit 1
fi
