# The checks that a release needs beyond those of ci.yml.
name: Benchmark and end to end

on:
  schedule:
    - cron: "47 4 * * 1"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  benchmark:
    name: Benchmark
    uses: ./.github/workflows/chore.yml
    with:
      run: cargo xtask bench --check

  e2e:
    name: End to end
    strategy:
      fail-fast: false
      matrix:
        platform: [kubernetes, docker, deb, agents]
    uses: ./.github/workflows/chore.yml
    with:
      run: cargo xtask e2e ${{ matrix.platform }}
      # mmdebstrap mounts, and the agents run in namespaces of their own.
      container-options: --privileged
