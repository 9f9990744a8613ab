#!/usr/bin/env bash
# Our declarations of the driver match NVIDIA's headers. In NVIDIA's own libraries every function
# that we call resolves, and what stops them is reported as the driver gave it.
set -euo pipefail

for version in cuda12 cuda13; do
  g++ -std=c++17 -fsyntax-only -Wall -Wextra -Werror -I addon \
    -isystem "$MODULE_DEVICE_TOOLS/$version/targets/x86_64-linux/include" \
    __tests__/native/cpp/driver_declarations.cc
done

# Hiding the GPUs makes the result the same on a machine that has some.
expect_failure() {
  CUDA_VISIBLE_DEVICES='' MODULE_DEVICE_CUDA_DRIVER=$1 node - "$@" <<'SCRIPT'
const assert = require('node:assert');
const [library, result, resultName] = process.argv.slice(2);
const runtime = require('./build/Release/module_device.node').createRuntime(new Float64Array(1));
assert.throws(
  () => runtime.openCuda(library, { cacheMemory: true, blasLibraries: [], warn() {} }),
  { kind: 'cuda', call: 'cuInit', result: Number(result), resultName, lost: false },
);
assert.match(require('module-device').cuda.unavailableReason(), new RegExp(resultName));
SCRIPT
}

expect_failure "$MODULE_DEVICE_TOOLS/compat/cuda-compat/libcuda.so.1" 100 CUDA_ERROR_NO_DEVICE
expect_failure "$MODULE_DEVICE_TOOLS/cuda12/targets/x86_64-linux/lib/stubs/libcuda.so" \
  34 CUDA_ERROR_STUB_LIBRARY
