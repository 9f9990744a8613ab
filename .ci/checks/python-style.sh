#!/usr/bin/env bash
# Lints all the project's Python, and checks its formatting.
set -euo pipefail

ruff="${MODULE_DEVICE_TOOLS:-$HOME/.cache/module-device}/venv/bin/ruff"
"$ruff" check --no-cache .
"$ruff" format --no-cache --check .
