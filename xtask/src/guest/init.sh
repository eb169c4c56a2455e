#!/busybox sh
# shellcheck shell=dash
# A guest's init. It runs twice: in the initramfs to build the root, then inside that root.
set -eu

own=/run/guest

mount_overlay() { # LOWER NAME TARGET
    mkdir -p "/scratch/$2/upper" "/scratch/$2/work" "$3"
    mount -t overlay -o "lowerdir=$1,upperdir=/scratch/$2/upper,workdir=/scratch/$2/work" overlay "$3"
}

share_root() {
    # Whiteouts, so that not even a bind mount of / uncovers the host's own pseudo-files.
    mkdir -p /scratch/root/upper
    for name in proc sys dev run; do mknod "/scratch/root/upper/$name" c 0 0; done
    mount_overlay /host root /new
}

make_foreign_root() {
    mount -t tmpfs -o mode=755 root /new
    mkdir -p /new/etc /new/root /new/tmp /new/var/tmp
    chmod 1777 /new/tmp /new/var/tmp
    cp -a "/host$foreign_root/usr" /new/
    ln -s usr/bin usr/lib /new/
    cp /busybox /new/bin/
    # It adds only the programs that are missing.
    chroot /new /bin/busybox --install -s /bin
    printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/new/etc/passwd
    printf 'root:x:0:\nnogroup:x:65534:\n' >/new/etc/group
    mount_overlay "/host$workspace" workspace "/new$workspace"
    [ -d "/new$target_dir" ] || mount_overlay "/host$target_dir" target "/new$target_dir"
}

build_root() {
    /busybox mkdir -p /bin /proc /host /scratch /new
    /busybox mount -t proc proc /proc
    /busybox --install -s /bin
    modprobe -qa virtio_pci virtio_console 9pnet_virtio 9p overlay unix_diag || true # or built in
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,access=any,msize=512000 host /host
    mount -t tmpfs -o mode=755,size=75% scratch /scratch
    if [ -z "$foreign_root" ]; then share_root; else make_foreign_root; fi

    mkdir -p /new/proc /new/sys /new/dev /new/run
    mount -t tmpfs -o mode=755 run /new/run
    mkdir -p "/new$own" /new/lib/modules /new/sbin
    cp /busybox /init /settings /job "/new$own/"
    cp -r /lib/modules/* /new/lib/modules/
    # The host's own modprobe, if it has one, wants indexes that these modules lack.
    for tool in modprobe insmod rmmod lsmod; do ln -sf "$own/busybox" "/new/sbin/$tool"; done
    mount --move /proc /new/proc
    exec switch_root /new "$own/busybox" sh "$own/init" inside
}

mount_cgroups() {
    if [ "$cgroups" = v2 ]; then
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        return
    fi
    mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
    for controller in cpu pids memory; do
        mkdir "/sys/fs/cgroup/$controller"
        # Recent kernels are built without some of the v1 controllers.
        mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/$controller" ||
            rmdir "/sys/fs/cgroup/$controller"
    done
    if [ "$cgroups" = hybrid ]; then
        mkdir /sys/fs/cgroup/unified
        mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified
    fi
}

mount_pseudo_filesystems() {
    mount -t sysfs sysfs /sys
    mount -t devtmpfs dev /dev
    mkdir /dev/pts /dev/shm
    mount -t devpts -o ptmxmode=666 devpts /dev/pts
    mount -t tmpfs shm /dev/shm
    ln -s /proc/self/fd /dev/fd
    ln -s /proc/self/fd/0 /dev/stdin
    ln -s /proc/self/fd/1 /dev/stdout
    ln -s /proc/self/fd/2 /dev/stderr
    mount -t bpf bpf /sys/fs/bpf
    mount -t securityfs securityfs /sys/kernel/security
    mount -t tracefs tracefs /sys/kernel/tracing
    mount -t debugfs debugfs /sys/kernel/debug
    mount_cgroups
}

port() { # NAME: prints the device of the channel to the host, which appears a little after its driver
    until found=$(grep -lx "$1" /sys/class/virtio-ports/*/name 2>/dev/null); do sleep 0.05; done
    found=${found%/name}
    echo "/dev/${found##*/}"
}

run_job() {
    # A port can be opened only once, so the job gets pipes, as /dev/stdout must work for it.
    mkfifo -m 666 "$own/stdout" "$own/stderr"
    cat "$own/stdout" >"$(port stdout)" &
    cat "$own/stderr" >"$(port stderr)" &
    status=0
    setsid "$own/busybox" sh "$own/job" </dev/null >"$own/stdout" 2>"$own/stderr" || status=$?
    echo "$status" >"$(port status)"
    # Kills what the job left behind, so that the pipes close. killall5 skips this session.
    killall5 -9 || true
    wait
    poweroff -f
}

foreign_root='' cgroups='' workspace='' target_dir=''
# shellcheck source=/dev/null
. "${0%/*}/settings"
if [ "${1-}" != inside ]; then
    export PATH=/bin
    build_root
fi
"$own/busybox" mkdir "$own/applets"
"$own/busybox" --install -s "$own/applets"
export PATH=$own/applets
mount_pseudo_filesystems
hostname guest
ip link set lo up
run_job
