name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0
  CARGO_TERM_COLOR: always

jobs:
  checks:
    name: Lints and tests
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run
        env:
          # Ubuntu lets only the browser that it knows have its sandbox.
          CHROMIUM: /usr/bin/google-chrome

  damage:
    name: Damaged files
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo build --release --locked
      - run: tests/scripts/damage.py --runtime target/release/unladen tests/corpus

  systems:
    name: Install on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: cargo install --locked --debug --path crates/unladen
      - run: unladen export digits.pt2 --output new.pte --weights new.ptd
        working-directory: examples/digits
      - run: unladen run new.pte --data new.ptd --input seven.safetensors
        working-directory: examples/digits

  wheels:
    name: Wheel for ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --manifest-path crates/python/Cargo.toml --out dist
          manylinux: "2_28"
      - run: pip install dist/*.whl --requirement crates/python/tests/requirements.txt
      - run: pytest crates/python/tests/test_corpus.py crates/python/tests/test_docs.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  libraries:
    name: C library for ${{ matrix.target }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, target: x86_64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
          - { os: macos-latest, target: aarch64-apple-ios, flags: --static-only }
          - { os: ubuntu-latest, target: aarch64-linux-android, flags: --static-only }
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add ${{ matrix.target }}
      - run: cargo xtask capi sdk --target ${{ matrix.target }} ${{ matrix.flags }}
      - uses: actions/upload-artifact@v4
        with:
          name: unladen-${{ matrix.target }}
          path: sdk

  npm:
    name: npm package
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add wasm32-unknown-unknown
      - run: cargo xtask web unladen-package
      - run: npm pack ./unladen-package
      - uses: actions/upload-artifact@v4
        with:
          name: unladen-npm
          path: unladen-*.tgz

  xtask:
    name: xtask ${{ matrix.task }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - task: features
          - task: package
          - task: install
          - task: fuzz
            setup: cargo install --locked cargo-fuzz
          - task: sanitize
            setup: rustup component add rust-src
          - task: msrv
            setup: rustup toolchain install --profile minimal "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
          - task: targets
            setup: >-
              rustup target add aarch64-unknown-linux-gnu x86_64-pc-windows-msvc aarch64-apple-darwin
              aarch64-apple-ios aarch64-linux-android
          - task: arm
            setup: |
              rustup target add aarch64-unknown-linux-gnu
              sudo apt-get update
              sudo apt-get install --yes gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    steps:
      - uses: actions/checkout@v4
        with:
          # `install` clones the checkout, which must not be shallow for that.
          fetch-depth: 0
      - if: matrix.setup
        run: ${{ matrix.setup }}
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.task }}
      - run: cargo xtask ${{ matrix.task }}
