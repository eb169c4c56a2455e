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
    name: Checks
    strategy:
      fail-fast: false
      matrix:
        run:
          - .ci/run
          - cargo xtask test --matrix
          - cargo xtask test --stress
          - cargo xtask test --hazards --engine bpf
          - cargo xtask test --hazards --engine seccomp
          - cargo xtask test --hazards --engine watch
          - cargo xtask test --upgrade
          - cargo xtask e2e release
    uses: ./.github/workflows/chore.yml
    with:
      run: ${{ matrix.run }}

  dependencies:
    name: Licences and advisories
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
