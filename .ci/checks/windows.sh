#!/usr/bin/env bash
# The tarball's Windows binary, under Wine: a user's program, and then the tests. Wine has Windows's
# interfaces and its rules for open files, but it is not Windows, and it has no NVIDIA driver.
set -euo pipefail
source .ci/prebuilt/common.sh

export WINEPREFIX=$scratch/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# No .NET, browser or menu entries, and no debugger to keep a crashed program waiting.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
trap 'wineserver --kill || true; rm -rf "$scratch"' EXIT
node=$MODULE_DEVICE_TOOLS/node-windows/node.exe

# Node for Windows cannot write to a Unix pipe.
under_wine() {
  local status=0
  timeout 900 wine "$@" &>"$scratch/output" </dev/null || status=$?
  cat "$scratch/output"
  return "$status"
}

under_wine winecfg -v win10 >/dev/null

echo "-- A user's program, in a renamed node.exe, from a folder whose name is not ASCII"
enter_project 'проект 模型'
unpack_package
cp "$node" renamed.exe
under_wine renamed.exe smoke.js win32-x64 "$(x64_instruction_sets)"

echo '-- The driver is nvcuda.dll of System32, and never of the working directory'
binaries=$PWD/node_modules/module-device/prebuilds/win32-x64
count_gpus=("$node" -p "require('module-device').cuda.deviceCount()")
cp "$binaries/simulated_cuda.dll" nvcuda.dll
test "$(under_wine "${count_gpus[@]}")" = 0
mv nvcuda.dll "$WINEPREFIX/drive_c/windows/system32"
test "$(under_wine "${count_gpus[@]}")" = 2
rm "$WINEPREFIX/drive_c/windows/system32/nvcuda.dll"

echo '-- The tests'
cd "$root"
"$MODULE_DEVICE_TOOLS/zig/ziglang/zig" cc -target x86_64-windows-gnu -shared -s -O2 -ladvapi32 \
  .ci/prebuilt/process-prng.c -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
resolver=("$MODULE_DEVICE_TOOLS"/resolver-windows/node_modules/@unrs/*/*.node)
export NAPI_RS_NATIVE_LIBRARY_PATH=Z:${resolver[0]} MODULE_DEVICE_BINARIES=Z:$binaries
# Each process starts slowly under Wine, so these are mostly tests that start none.
tests=(
  'module/(tree|move|move-async)' decorators/module-device
  'files/(open-files|identity)' 'checkpoint/(load|save|crash|device-map)' safetensors/write
  placement/disk testing/simulation native/simulator/interpreter
  'native/(jobs|transfers|instruction-sets|thread-pool)'
  'tensor/(operations|transformer)-pytorch' quantization/kernels
)
under_wine "$node" node_modules/jest/bin/jest.js --no-watchman --no-color "${tests[@]/%/.test.ts}"
