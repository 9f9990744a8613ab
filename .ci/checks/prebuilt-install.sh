#!/usr/bin/env bash
# From the tarball, with no compiler on the path and nothing in a package manager's cache, a user's
# program has run within 10 seconds of the install's start.
set -euo pipefail
source .ci/prebuilt/common.sh

mkdir "$scratch/bin"
ln -s "$(command -v node)" "$(command -v npm)" /bin/sh -t "$scratch/bin"
ln -s "$MODULE_DEVICE_TOOLS"/{runtimes/bin/{bun,deno},pnpm/node_modules/.bin/pnpm} -t "$scratch/bin"
instruction_sets=$(x64_instruction_sets)

check() {
  local name=$1 install=$2 runtime=$3 start
  enter_project "$name"
  start=$(date +%s%3N)
  PATH=$scratch/bin npm_config_cache=$PWD/.cache npm_config_store_dir=$PWD/.cache \
    BUN_INSTALL_CACHE_DIR=$PWD/.cache DENO_DIR=$PWD/.cache DENO_NO_UPDATE_CHECK=1 \
    sh -ec "$install --silent '$tarball'; $runtime smoke.js linux-x64-glibc $instruction_sets"
  local milliseconds=$(($(date +%s%3N) - start))
  echo "-- $name took $milliseconds ms"
  ((milliseconds < 10000))
}

check npm 'npm install --no-audit --ignore-scripts' node
check npm-with-scripts 'npm install --no-audit' node
check pnpm 'pnpm add --ignore-scripts' node
check bun 'bun add --ignore-scripts' bun
# Deno installs no tarballs.
check deno 'npm install --no-audit --ignore-scripts' 'deno run --allow-all --unstable-detect-cjs --v8-flags=--expose-gc'
