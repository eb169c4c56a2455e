# Runs one command in Debian 12, with the tools that the chores need. The other workflows call it.
name: Chore

on:
  workflow_call:
    inputs:
      run:
        type: string
        required: true
      container-options:
        type: string
        # The engines without eBPF are tested in the container, on other users' processes too.
        default: --cap-add=SYS_PTRACE

permissions:
  contents: read

jobs:
  chore:
    name: ${{ inputs.run }}
    runs-on: ubuntu-24.04
    container:
      # The benchmark's recorded counts are of this release's programs.
      image: rust:1.95.0-bookworm
      options: ${{ inputs.container-options }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt rust-src
          .ci/install-packages
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - if: endsWith(inputs.run, 'e2e agents')
        uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: ${{ inputs.run }}
      - if: endsWith(inputs.run, 'e2e release')
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist/
      - if: failure() && contains(inputs.run, 'e2e')
        uses: actions/upload-artifact@v4
        with:
          name: logs of ${{ inputs.run }}
          path: target/e2e/
          if-no-files-found: ignore
