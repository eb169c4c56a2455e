name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # New kernels and new advisories arrive without a commit.
    - cron: "17 4 * * 1"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: ${{ matrix.name }}
    runs-on: ubuntu-24.04
    container:
      image: rust:1.95.0-bookworm
      # The engines without eBPF are tested in the container, on other users' processes too.
      options: --cap-add=SYS_PTRACE
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Lints and tests, run: .ci/run }
          - { name: Every kernel, run: cargo xtask test --matrix }
          - { name: Stress, run: cargo xtask test --stress }
          - { name: Packages, run: cargo xtask e2e release }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt rust-src
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - run: ${{ matrix.run }}
      - if: matrix.name == 'Packages'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist/

  dependencies:
    name: Licences and advisories
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
