#!/usr/bin/env bash
# The GitHub Actions workflow, with the shell commands in it. This cannot tell that it would pass.
set -euo pipefail
PATH=$MODULE_DEVICE_TOOLS/actionlint/bin:$PATH actionlint .github/workflows/*.yml
