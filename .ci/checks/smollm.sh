#!/usr/bin/env bash
# The real SmolLM2 gives transformers' greedy tokens, whole and offloaded, and the chat program runs.
set -euo pipefail
source .ci/webgpu/env.sh

MODULE_DEVICE_PYTHON=$MODULE_DEVICE_TOOLS/venv/bin/python node .ci/compare-smollm.js
