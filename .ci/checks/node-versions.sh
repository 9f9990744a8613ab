#!/usr/bin/env bash
# The tests pass on the newer versions of Node too. Node-API lets them load the same addon.
set -euo pipefail
for version in 22 24; do
  PATH=$MODULE_DEVICE_TOOLS/node$version/bin:$PATH bash -c 'node --version && node node_modules/.bin/jest'
done
