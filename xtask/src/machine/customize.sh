#!/bin/sh
# Turns the Debian tree $1 into a guest that takes commands from the host, and copies its kernel
# to the current directory.
set -eu
tree=$1

echo guest >"$tree/etc/hostname"
echo '127.0.0.1 localhost guest' >"$tree/etc/hosts"
: >"$tree/etc/resolv.conf"
mkdir "$tree/payload"

# The guest boots to this unit, so installed services start only when a test starts them.
cat >"$tree/etc/systemd/system/commands.service" <<'UNIT'
[Unit]
Description=Commands from the host
Wants=systemd-udev-settle.service
After=systemd-udev-settle.service

[Service]
Environment=HOME=/root
ExecStartPre=mount -o ro /dev/vdb /payload
ExecStart=sh -c 'exec sh <>/dev/virtio-ports/commands >&0 2>&0'
OOMPolicy=continue
UNIT

install -m 644 "$tree"/boot/vmlinuz-* vmlinuz
install -m 644 "$tree"/boot/initrd.img-* initrd.img
