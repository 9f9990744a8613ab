# Runs the tests on each system that has a prebuilt binary. A tag such as v0.2.0 also makes a release.
name: Test

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  pack:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: gcc
          create-args: --channel conda-forge gxx_impl_linux-64=12 sysroot_linux-64=2.28
      - run: python -m pip install --target "$RUNNER_TEMP/zig" ziglang==0.17.1
      - run: npm ci --ignore-scripts
      - run: PATH=$PATH:$RUNNER_TEMP/zig/ziglang:$MAMBA_ROOT_PREFIX/envs/gcc/bin npm run pack:release
      - uses: actions/upload-artifact@v4
        with: { name: tarball, path: module-device-*.tgz, if-no-files-found: error }

  prebuilt:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
        node: [20, 24]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: '${{ matrix.node }}' }
      - uses: actions/download-artifact@v4
        with: { name: tarball }
      - run: tar -xzf module-device-*.tgz --strip-components=1 package/prebuilds
      - run: npm ci --ignore-scripts
      - run: npm test

  alpine:
    needs: pack
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: node:22-alpine
    defaults:
      run:
        shell: sh
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: tarball }
      - run: tar -xzf module-device-*.tgz --strip-components=1 package/prebuilds
      - run: npm ci --ignore-scripts
      - run: npm test

  from-source:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, windows-2025, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 22 }
      - if: runner.os == 'Windows'
        run: |
          python -m pip install --target "$RUNNER_TEMP/zig" ziglang==0.17.1
          echo "$RUNNER_TEMP/zig/ziglang" >>"$GITHUB_PATH"
      - run: npm ci && npm start

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [prebuilt, alpine, from-source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: tarball }
      # It fails if the tag is not the package's version, since no file then has this name.
      - run: gh release create "$TAG" "module-device-${TAG#v}.tgz" --verify-tag --generate-notes
        env:
          TAG: ${{ github.ref_name }}
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
