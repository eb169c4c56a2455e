#!/bin/sh
# Runs a command as an ordinary user, with only loopback, and ends whatever it leaves running.
# The command gets a scratch directory as its last argument, with these processes in `tree/proc`.
set -eu
if [ $$ != 1 ]; then
    # Codex refuses a home under /tmp.
    root=$(mktemp -d -p /var/tmp)
    trap 'rm -rf "$root"' EXIT
    mkdir -p "$root/tree/proc"
    SCRATCH=$root unshare --map-root-user --net --pid --fork --kill-child --mount-proc "$0" "$@"
    exit
fi
ip link set lo up
mount -t proc -o subset=pid proc "$SCRATCH/tree/proc"
# What a scenario installs for every user goes no further than its mount namespace.
mkdir "$SCRATCH/layers"
mount -t tmpfs layers "$SCRATCH/layers"
for dir in /etc /usr/local/bin /var/lib; do
    layer=$SCRATCH/layers/${dir##*/}
    mkdir -m 755 "$layer" "$layer.work"
    mount -t overlay -o "lowerdir=$dir,upperdir=$layer,workdir=$layer.work" overlay "$dir"
done
# This shell stays, to reap orphans.
unshare --map-user=1000 --map-group=1000 "$@" "$SCRATCH"
exit
