#!/usr/bin/env bash
# The simulator's own declarations of the driver's ABI agree with NVIDIA's cuda.h.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
compile=(g++ -std=c++17 -fsyntax-only -Werror -Wmissing-declarations
  -isystem "$MODULE_DEVICE_TOOLS/cuda12/targets/x86_64-linux/include")

# Every constant has cuda.h's value, and every type is cuda.h's or, for an enum, has its size.
abi=addon/simulator/abi.h
{
  echo '#include <cuda.h>'
  echo '#include <type_traits>'
  sed -nE 's/.*\b(CU[A-Z0-9_]+) = ([0-9]+)[,;]$/static_assert(\1 == \2);/p
    s/^using (\w+) = (.*);$/static_assert(std::is_same_v<\1, \2>);/p
    s/^enum (\w+) : (.*) \{$/static_assert(sizeof(\1) == sizeof(\2));/p' "$abi"
} >"$scratch/constants.cc"
if (($(grep -c static_assert "$scratch/constants.cc") != $(grep -cE ' = |^enum ' "$abi"))); then
  echo "$abi has a declaration in a form that this check does not read." >&2
  exit 1
fi
"${compile[@]}" "$scratch/constants.cc"

# With cuda.h in the place of abi.h, an entry point with another signature is a conflicting
# declaration, and one with a name that the driver lacks is a missing declaration.
mkdir "$scratch/simulator"
echo '#include <cuda.h>' >"$scratch/simulator/abi.h"
"${compile[@]}" -I "$scratch" -I addon addon/simulator/driver/*.cc
