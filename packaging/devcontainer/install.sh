#!/bin/sh
# Runs as root while the image is built. `cargo xtask dist` puts the binaries beside it.
set -eu
mkdir -p /usr/local/bin
install -m 755 "$(dirname "$0")/readguard-$(uname -m)" /usr/local/bin/readguard
if [ "${ENABLE:-true}" = true ]; then
    # They are named, since they may be installed after this feature.
    /usr/local/bin/readguard enable --system claude codex gemini copilot opencode
fi
