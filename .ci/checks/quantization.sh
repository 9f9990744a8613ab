#!/usr/bin/env bash
# The real SmolLM2 is packed as it loads, in little memory, into the bytes that Python's gguf gives,
# and still predicts a text.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for format in q8_0 q4_0; do
  folder=$(node .ci/quantization/pack.js "$format" "$scratch/$format.safetensors")
done
"$MODULE_DEVICE_TOOLS/venv/bin/python" -B .ci/quantization/compare.py "$folder" "$scratch"
