#!/usr/bin/env bash
# What the tarball's binaries for Linux and macOS need from their system, and what they export.
# Building them has also compiled each platform's folder with warnings as errors.
set -euo pipefail
source .ci/prebuilt/common.sh

test -z "$(git ls-files '*.node' '*.so' '*.dll' '*.dylib' '*.tgz')"
tar -xzf "$tarball" -C "$scratch"
cd "$scratch/package/prebuilds"
diff <(ls) <(printf '%s\n' darwin-arm64 linux-arm64-glibc linux-x64-{glibc,musl} win32-x64)

# Fails unless there are lines on its input, and all of them match the pattern.
only() {
  local lines
  lines=$(cat)
  [[ -n $lines ]] || { echo "$file: found no $1" >&2 && return 1; }
  if grep -vEx -- "$2" <<<"$lines"; then
    echo "$file should not have those $1." >&2
    return 1
  fi
}

entry_points='napi_register_module_v1|node_api_module_get_api_version_v1'
exports_of() {
  if [[ $1 == *.node ]]; then echo "$entry_points"; else echo "$entry_points|(cu|sim)[A-Z]\w+"; fi
}

node_api=$(llvm-nm-16 -Dj --defined-only "$(command -v node)" | grep -E '^(napi|node_api)_' | paste -sd'|')

for file in linux-*/*; do
  llvm-nm-16 -Dj --defined-only "$file" | only exports "$(exports_of "$file")"
  llvm-objdump-16 -p "$file" | awk '$1 == "NEEDED" { print $2 }' |
    only libraries '(lib(c|m|dl|pthread)|ld-linux-[a-z0-9-]+)\.so(\.[0-9])?'
done

# An import without a version is not glibc's. Those that are weak may be missing.
for file in linux-*-glibc/*; do
  llvm-nm-16 -D --undefined-only "$file" | awk '$1 == "U" || /@/ { print $2 }' |
    only imports "$node_api|\w+@GLIBC_2\.(1?[0-9]|2[0-8])(\.[0-9]+)?"
done

# zig cannot hide these in a Mach-O file. The `new` and `delete` are weak, so Node keeps its own.
unhidden='___dso_handle|__mh_dylib_header|weak __Z(n[wa]m|d[la]Pv)\w*'

for file in darwin-arm64/*; do
  llvm-nm-16 -gm --defined-only "$file" | sed -E 's/.*\) (weak )?external /\1/' |
    only exports "_($(exports_of "$file"))|$unhidden"
  llvm-objdump-16 --macho --private-headers "$file" | awk '/cmd LC_LOAD_DYLIB/ { getline; getline; print $2 }' |
    only libraries '/usr/lib/libSystem\.B\.dylib'
  # The linker lets any missing function through, to be looked up in the flat namespace.
  llvm-objdump-16 --macho --bind --lazy-bind "$file" | sed 's/ (weak_import)//' |
    awk '/^__/ { print $(NF - 1), $NF }' | only imports "flat-namespace _($node_api)|libSystem \S+"
  node "$root/.ci/prebuilt/check-signature.js" "$file"
done
