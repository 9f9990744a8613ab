#!/usr/bin/env bash
# The packed package installs in an empty folder, and a user's programs and the manual's run there.
set -euo pipefail
source .ci/prebuilt/common.sh

npx publint --strict "$tarball"
npx attw "$tarball"

enter_project user
npm install --silent "$tarball" @types/node@20

cp "$root/__tests__/package/user-program.ts" program.cts
cp program.cts program.mts
for legacy in false true; do
  "$root/node_modules/.bin/tsc" --strict --target es2022 --module node16 --types node \
    --experimentalDecorators "$legacy" program.cts program.mts
  node program.cjs
  node program.mjs
done

# The program of version 0.1.0. `npm test` compiles it with standard decorators.
cp -r "$root/__tests__/release/program" released
"$root/node_modules/.bin/tsc" --strict --target es2022 --module node16 --types node \
  --experimentalDecorators released/main.ts
(cd released && node main.js)

# The published types need neither Node's typings, nor the DOM's, nor a newer library than the target.
cat >bare.cts <<'END'
import { ones, Sequential, type Module } from 'module-device';
import { simulateCuda } from 'module-device/testing';
using _simulation = simulateCuda();
export const model: Module = new Sequential();
export const values = Array.from(ones([1]).toTypedArray());
END
echo '{ "compilerOptions": { "lib": ["ES2022"], "types": [] }, "files": ["bare.cts"] }' >bare.json
"$root/node_modules/.bin/tsc" --project bare.json --strict --module node16 --target es2022 --noEmit

node --input-type=module --eval "
  import assert from 'node:assert';
  import { createRequire } from 'node:module';
  import { Module } from 'module-device';
  assert.equal(createRequire(process.cwd() + '/')('module-device').Module, Module);
"
npx module-device --help >/dev/null
node "$root/scripts/run-doc-examples.js"
