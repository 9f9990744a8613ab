#!/usr/bin/env bash
# Every kind of WGSL shader translates to Metal and HLSL. naga's package needs Node 24.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

npm install --silent --prefix "$scratch" naga-wasm@30.1.0
"$MODULE_DEVICE_TOOLS/node24/bin/node" .ci/webgpu/translate-shaders.js "$scratch"
