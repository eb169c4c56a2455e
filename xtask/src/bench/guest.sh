#!/bin/sh
# guest.sh ARCHIVE WORDS...: runs `bench WORDS...` in a root that is unpacked from the archive.
set -eu

root=/run/bench
mkdir "$root"
mount -t tmpfs bench "$root"
tar -xf "$1" --no-same-owner -C "$root"
shift
mkdir "$root/tmp" "$root/run"
# The guard watches its policy, and one watch slows every file of that filesystem a little.
mount -t tmpfs tmp "$root/tmp"
for shared in proc sys dev; do
    mkdir "$root/$shared"
    mount --rbind "/$shared" "$root/$shared"
done
# Its scans would be counted against whatever is being measured.
echo 4000000000 >/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs
# Unpacking has changed each file's inode, which `git status` would otherwise find anew each time.
chroot "$root" /bin/git -C /work/tree update-index -q --refresh
exec chroot "$root" /bin/env -i -C /work PATH=/bin bench "$@"
