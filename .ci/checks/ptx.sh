#!/usr/bin/env bash
# The committed PTX is what its sources compile to, and NVIDIA's assembler takes it for every GPU
# generation from Turing to Blackwell.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

OUTPUT_ROOT=$scratch scripts/generate-ptx.sh
cp examples/kernels/*.cu "$scratch/examples/kernels"
for folder in addon/cuda/ptx examples/kernels; do
  if ! diff --recursive --brief "$folder" "$scratch/$folder"; then
    echo "The PTX in $folder is out of date. Run scripts/generate-ptx.sh and commit it." >&2
    exit 1
  fi
done

# The lines are ptxas's arguments. Spilled registers would cost speed, so they fail too.
for architecture in 75 80 86 89 90 100 120; do
  for file in addon/cuda/ptx/*.ptx examples/kernels/*.ptx; do
    echo "-arch=sm_$architecture $file -o $scratch/$(basename "$file").$architecture.cubin"
  done
done | xargs -L 1 -P "$(nproc)" "$MODULE_DEVICE_TOOLS/cuda13/bin/ptxas" \
  --warning-as-error --warn-on-spills
