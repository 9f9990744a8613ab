#!/usr/bin/env bash
# The real MiniLM and distilgpt2 compute what transformers does, and their two programs run.
set -euo pipefail

MODULE_DEVICE_PYTHON=$MODULE_DEVICE_TOOLS/venv/bin/python node .ci/compare-models.js

node out/examples/similarity.js --device cpu | tee /dev/stderr |
  sed -n 2p | grep 'no room left on the GPU' >/dev/null
node out/examples/generate.js --device cpu --tokens 8 'Once upon a' | tee /dev/stderr |
  grep '^Once upon a time' >/dev/null
