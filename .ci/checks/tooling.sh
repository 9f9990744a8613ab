#!/usr/bin/env bash
# Follows docs/tooling.md with the real tools. Each fails as the page says, and then its remedy works.
set -euo pipefail
source .ci/prebuilt/common.sh
export NO_COLOR=1

fails_with() {
  local text=$1 output
  shift
  if output=$("$@" 2>&1); then
    echo "This should have failed: $*" >&2
    return 1
  fi
  grep -qF -- "$text" <<<"$output" || { echo "No '$text' in: $output" >&2 && return 1; }
}

quietly() {
  "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" && return 1; }
}

npm install --silent --prefix "$scratch/tools" esbuild@0.28
PATH=$scratch/tools/node_modules/.bin:$MODULE_DEVICE_TOOLS/pnpm/node_modules/.bin:$PATH
export npm_config_store_dir=$scratch/store

enter_project user
# The package as a system with no prebuilt binary sees it.
gzip -dc "$tarball" | tar --delete --wildcards 'package/prebuilds/linux-x64-*' | gzip -1 >package.tgz
cp "$root/__tests__/package/user-program.ts" app.ts
use_addon=(node --eval "require('module-device').ones([1])")

echo '-- pnpm'
# Exact versions, since a newer Vite no longer has the failure whose remedy is checked below.
pnpm add --silent ./package.tgz vitest@4.1.12 vite@8.3.0
fails_with 'no prebuilt binary for linux-x64-glibc' "${use_addon[@]}"
fails_with 'pnpm approve-builds' "${use_addon[@]}"
# The only full build of the addon in this check. With the checkout's flags, ccache has most of it.
export MODULE_DEVICE_BUILD_FLAGS=-Werror
quietly pnpm approve-builds --all
grep -q -- -Werror node_modules/module-device/build/module_device.target.mk
"${use_addon[@]}"
# npm takes pnpm's link for a checkout, and runs its `prepare` script too.
quietly npm rebuild module-device
"${use_addon[@]}"

echo '-- esbuild'
bundle=(esbuild app.ts --bundle --platform=node --target=node20 --log-level=warning)
"${bundle[@]}" --outfile=out/inlined.cjs
fails_with --external:module-device node out/inlined.cjs
"${bundle[@]}" --format=esm --outfile=out/inlined.mjs
fails_with 'Dynamic require' node out/inlined.mjs
"${bundle[@]}" --external:module-device --outfile=out/app.cjs
"${bundle[@]}" --external:module-device --format=esm --outfile=out/app.mjs
node out/app.cjs
node out/app.mjs

echo '-- Vitest'
# The program, with all from its `using` on inside a test.
sed "s/^using /import { test } from 'vitest';\ntest('runs', () => {\n&/; \$a });" app.ts >app.test.ts
fails_with SyntaxError pnpm vitest run
echo '{ "compilerOptions": { "experimentalDecorators": true } }' >tsconfig.json
pnpm vitest run
pnpm vitest run --pool=threads
