# shellcheck shell=bash
# The node `worker`. Like one of kind's, it shares the kernel but has its own process ids, mounts,
# network and view of the cgroups, and no BPF filesystem. It uses the cgroupfs driver.

start_worker() {
    ip netns add worker
    ip link add worker type veth peer name eth0 netns worker
    ip address add 10.0.1.1/24 dev worker
    ip link set worker up
    ip -netns worker -batch - <<'COMMANDS'
link set lo up
link set eth0 up
address add 10.0.1.2/24 dev eth0
route add default via 10.0.1.1
COMMANDS
    ip route add 10.244.1.0/24 via 10.0.1.2
    systemd-run --quiet --unit=e2e-worker --setenv=GOGC=400 --collect --property=Delegate=yes \
        --property=NetworkNamespacePath=/run/netns/worker --property=TimeoutStopSec=2 \
        --property=DelegateSubgroup=outside unshare --pid --fork --mount --mount-proc --uts \
        bash -c '. /payload/guest/kubernetes.sh; enter_worker'
    NODE=worker within 400 node_is_ready
}

# The node's pid 1. It moves to a new cgroup beside its parent's, and makes that the root of a
# cgroup namespace.
enter_worker() {
    local unit=/sys/fs/cgroup/system.slice/e2e-worker.service
    mkdir $unit/node
    echo 0 >$unit/node/cgroup.procs
    enable_controllers $unit
    exec unshare --cgroup bash -c '. /payload/guest/kubernetes.sh; be_worker'
}

enable_controllers() { sed 's/[^ ]*/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

be_worker() {
    local dir
    hostname worker
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount --bind "$RESULTS" /mnt
    mount -t tmpfs tmpfs /run
    mount --mkdir --move /mnt "$RESULTS"
    for dir in /var/{lib,log} /etc/{cni,containerd,kubernetes/manifests}; do
        mkdir -p "/var/worker/${dir##*/}"
        mount --bind "/var/worker/${dir##*/}" "$dir"
    done
    mount --make-rshared /

    # A cgroup that enables controllers for its children can hold no process.
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    enable_controllers /sys/fs/cgroup

    configure_node cgroupfs 10.244.1.0/24
    containerd &
    within 120 import_images /payload/images/*.tar
    "${KUBELET[@]}" --node-ip=10.0.1.2 &
    wait
}

worker_init() { pgrep --parent "$(systemctl show --property=MainPID --value e2e-worker)"; }
on_worker() { nsenter --target "$(worker_init)" --all "$@"; }

stop_worker() {
    systemctl stop e2e-worker
    api DELETE /api/v1/nodes/worker >/dev/null
}
