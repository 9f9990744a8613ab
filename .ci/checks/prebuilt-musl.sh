#!/usr/bin/env bash
# The tarball works in a Node that is built for musl, as Alpine's is.
set -euo pipefail
source .ci/prebuilt/common.sh

enter_project musl
unpack_package
"$MODULE_DEVICE_TOOLS/node-musl/bin/node" smoke.js linux-x64-musl "$(x64_instruction_sets)"
