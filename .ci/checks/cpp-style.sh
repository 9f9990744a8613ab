#!/usr/bin/env bash
# clang-format and clang-tidy, over the files given or else all C++ and CUDA sources.
set -euo pipefail

if (($# == 0)); then
  mapfile -t files < <(git ls-files --cached --others --exclude-standard '*.cc' '*.h' '*.cu' '*.cuh')
else
  files=("$@")
fi

clang-format-16 --dry-run --Werror "${files[@]}"

flags=(
  -std=c++17 -I addon -DNAPI_VERSION=8 -DNAPI_CPP_EXCEPTIONS
  -isystem node_modules/node-addon-api
  -isystem "$(node -p "path.join(fs.realpathSync(process.execPath), '../../include/node')")"
  -isystem "$MODULE_DEVICE_TOOLS/cuda13/targets/x86_64-linux/include"
  -isystem "$MODULE_DEVICE_TOOLS/cublas/targets/x86_64-linux/include"
  -isystem "$MODULE_DEVICE_TOOLS/nccl/nvidia/nccl/include"
)

# Headers are checked through the sources that include them. clang-tidy also counts the warnings
# that it hid in system headers, which is only noise. It lacks the headers of other systems, whose
# folders the cross builds compile with warnings as errors.
printf '%s\n' "${files[@]}" | sed -nE '/\/(macos|windows)\//d; /\.cc$/p' |
  xargs -r -P "$(nproc)" -I {} clang-tidy-16 --quiet {} -- "${flags[@]}" 2>&1 |
  sed '/^[0-9]* warnings\? generated\.$/d'
