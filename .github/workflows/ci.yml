name: CI

on:
  push:
    branches: [main]
  pull_request:
  # New advisories appear without a commit.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  doctor:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: doctor-${{ matrix.os }}
          path: seatbox-doctor.xml

  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - name: Use the oldest supported Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      # A profile for seatbox is not enough: tests/isolate makes user namespaces of its own.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Fetch Debian's kernels
        run: |
          docker run --rm -v "$PWD:/src" debian:12 /src/tests/kernels --fetch
          sudo chown -R "$(id -u)" target
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v5
        with:
          node-version: 26
      - run: rustup update stable
      - run: tests/run && tests/run root

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: tests/audit advisories
