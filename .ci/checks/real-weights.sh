#!/usr/bin/env bash
# MiniLM's weights go round two GPUs, and every byte comes back.
set -euo pipefail
node out/examples/move-real-weights.js | tee /dev/stderr | grep 'tensors is unchanged' >/dev/null
