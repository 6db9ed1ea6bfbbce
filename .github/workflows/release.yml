name: Release

# A version tag publishes. A manual run only builds.
on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.host }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, host: ubuntu-24.04, flags: --use-napi-cross }
          - { target: aarch64-unknown-linux-gnu, host: ubuntu-24.04-arm, flags: --use-napi-cross }
          - { target: x86_64-unknown-linux-musl, host: ubuntu-24.04, flags: --cross-compile }
          - { target: aarch64-unknown-linux-musl, host: ubuntu-24.04-arm, flags: --cross-compile }
          - { target: x86_64-apple-darwin, host: macos-15-intel }
          - { target: aarch64-apple-darwin, host: macos-15 }
          - { target: x86_64-pc-windows-msvc, host: windows-2025 }
          - { target: aarch64-pc-windows-msvc, host: windows-11-arm }
    defaults:
      run:
        shell: bash
    env:
      SMOKE_TEST: >-
        require('./').createRateLimiter({ redisUrl: 'memory://' }).limit('a')
        .then((result) => assert.equal(result.remaining, 9))
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: dtolnay/rust-toolchain@stable
        with:
          targets: ${{ matrix.target }}
      - if: endsWith(matrix.target, 'musl')
        uses: mlugg/setup-zig@v2
      - if: endsWith(matrix.target, 'musl')
        run: cargo install --locked cargo-zigbuild
      - run: npm ci --ignore-scripts
      - run: npm run build -- --target ${{ matrix.target }} ${{ matrix.flags }}
      - name: Load the binary
        if: ${{ !endsWith(matrix.target, 'musl') }}
        run: node -e "$SMOKE_TEST"
      - name: Load the binary on Alpine
        if: endsWith(matrix.target, 'musl')
        run: docker run --rm -v "$PWD:/package" -w /package node:20-alpine node -e "$SMOKE_TEST"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: native/*
          if-no-files-found: error

  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: dtolnay/rust-toolchain@stable
      - run: npm test

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [build, test]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm ci --ignore-scripts
      - uses: actions/download-artifact@v5
        with:
          path: artifacts
          merge-multiple: true
      - run: node scripts/stage-release.js
      - name: Publish the binaries, then the package that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          for package in ./npm/* .; do npm publish "$package" --access public; done
