#!/usr/bin/env bash
# The device tests on two software adapters, and failures injected below Dawn.
set -euo pipefail
source .ci/webgpu/env.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# It fails if there is no adapter, where Jest alone would only skip the tests.
node scripts/check-gpu webgpu --skip-build --minutes 60 --report "$scratch/report.md" ||
  { cat "$scratch/report.md" && exit 1; }
grep -E 'PASSED on .*a software adapter \(llvmpipe' "$scratch/report.md"

export FAULTY_DRIVER=$scratch/faulty-driver.so
g++ -std=c++17 -O1 -shared -fPIC .ci/webgpu/faulty_driver.cc -o "$FAULTY_DRIVER" -ldl
npx jest --ignoreProjects=experimentalDecorators --testMatch='**/webgpu/*.check.ts'

node out/examples/train-iris.js --device webgpu | grep -E 'accuracy on webgpu:0: '
node out/examples/large-model.js --device webgpu --tokens 1 'Once upon a' | tee "$scratch/large.txt"
grep -q 'cpu → webgpu:0' "$scratch/large.txt"
grep -q '^Once upon a time' "$scratch/large.txt"

export VK_ICD_FILENAMES=$SWIFTSHADER_ICD
node dist/cli/bin.js doctor | tee "$scratch/doctor.txt"
grep -qi 'webgpu:0: swiftshader' "$scratch/doctor.txt"
npx jest --testNamePattern 'on WebGPU' webgpu/device tensor/dtypes examples/models training-loop
