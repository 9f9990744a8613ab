#!/usr/bin/env bash
# The real ResNet-18 computes what PyTorch does, and the classifier names the same class.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

MODULE_DEVICE_PYTHON=$MODULE_DEVICE_TOOLS/venv/bin/python node .ci/compare-resnet.js "$scratch"
