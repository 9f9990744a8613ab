#!/usr/bin/env bash
# The real distilgpt2 gives the same tokens split and offloaded as whole, and its example runs.
set -euo pipefail

node .ci/compare-placements.js

output=$(node out/examples/large-model.js --tokens 1 'Once upon a')
echo "$output"
grep -q 'cpu → cuda:0' <<<"$output"
grep -q '^Once upon a time' <<<"$output"
