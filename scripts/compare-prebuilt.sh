#!/usr/bin/env bash
# Runs the benchmarks on this checkout's local build, against the same code on the prebuilt binary
# for Linux x64. The arguments go to `npm run bench`.
set -euo pipefail
cd "$(dirname "$0")/.."
prebuilt=$(mktemp -d)
trap 'rm -rf "$prebuilt"' EXIT

node scripts/cross-build linux-x64-glibc
npm run --silent build:addon >/dev/null
npm run --silent build:examples

mkdir "$prebuilt/build" "$prebuilt/out"
cp -r prebuilds/linux-x64-glibc "$prebuilt/build/Release"
cp -r package.json dist shaders "$prebuilt"
cp -r out/examples "$prebuilt/out"
ln -s "$PWD/node_modules" "$prebuilt"
node out/bench/run.js --against "$prebuilt" "$@"
