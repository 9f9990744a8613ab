#!/usr/bin/env bash
# The real MiniLM and distilgpt2 compute what transformers does, and their two programs run.
set -euo pipefail
source .ci/webgpu/env.sh

MODULE_DEVICE_PYTHON=$MODULE_DEVICE_TOOLS/venv/bin/python node .ci/compare-models.js

ranking=$(node out/examples/similarity.js --device cpu)
echo "$ranking"
[[ $(sed -n 2p <<<"$ranking") == *'no room left on the GPU'* ]]

story=$(node out/examples/generate.js --device cpu --tokens 8 'Once upon a')
echo "$story"
[[ $story == 'Once upon a time'* ]]
