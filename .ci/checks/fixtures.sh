#!/usr/bin/env bash
# Checks that the committed fixtures are what PyTorch gives, so that the tests need no Python.
set -euo pipefail

python="${MODULE_DEVICE_TOOLS:-$HOME/.cache/module-device}/venv/bin/python"
"$python" -B scripts/fixtures/generate.py --check
