# For the checks of the release tarball.
root=$PWD
tarball=$(bash .ci/release-tarball)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Makes a user's folder that holds smoke.js, and goes there.
enter_project() {
  mkdir "$scratch/$1"
  cd "$scratch/$1"
  echo '{ "private": true }' >package.json
  cp "$root/.ci/prebuilt/smoke.js" .
}

# As an install with scripts off leaves it. npm would also fetch the dependencies.
unpack_package() {
  mkdir -p node_modules/module-device
  tar -xzf "$tarball" --strip-components=1 -C node_modules/module-device
  for name in $(node -p "Object.keys(require('$root/package.json').dependencies).join(' ')"); do
    ln -s "$root/node_modules/$name" "node_modules/$name"
  done
}

# The instruction sets that an x64 binary should find here, by the kernel's account.
x64_instruction_sets() {
  has() { for flag; do grep -qw "$flag" /proc/cpuinfo || return 1; done; }
  if has avx512f avx512bw avx512dq avx512vl; then printf 'avx512,'; fi
  if has avx2 fma f16c; then printf 'avx2,'; fi
  echo portable
}
