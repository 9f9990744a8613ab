#!/usr/bin/env bash
# MiniLM's weights go round two GPUs, and every byte comes back.
set -euo pipefail

output=$(node out/examples/move-real-weights.js)
echo "$output"
[[ $output == *cuda:0*cuda:1*cpu*'tensors is unchanged'* ]]
