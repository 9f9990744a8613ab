#!/usr/bin/env bash
# Checkpoints cross between this library and Python's safetensors, PyTorch and transformers.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$MODULE_DEVICE_TOOLS/venv/bin/python" .ci/checkpoints/round_trip.py "$scratch"
