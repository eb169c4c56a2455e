# shellcheck shell=bash
# A cluster with RBAC on: etcd, the control plane, and the node `guest` with containerd and a kubelet.

export KUBECONFIG=/etc/kubernetes/admin.conf
# The `kubernetes` Service's address. The API server listens on it, so no kube-proxy is needed.
API=10.96.0.1
# The node that the functions below act on.
NODE=guest

daemon() {
    systemd-run --quiet --unit="e2e-$1" --setenv=GOGC=400 --property=TimeoutStopSec=2 --collect \
        "$(command -v "$1")" "${@:2}"
}

# api METHOD PATH [CURL OPTION]...: much quicker than kubectl under emulation.
api() {
    curl -fsS --max-time 30 --cacert /etc/kubernetes/ca.crt -H 'Authorization: Bearer admin' \
        -X "$1" "https://$API$2" "${@:3}"
}

write_configuration() {
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
    openssl req -x509 "${key[@]}" -subj /CN=ca -keyout ca.key -out ca.crt
    openssl req -x509 "${key[@]}" -subj /CN=api -keyout api.key -out api.crt -CA ca.crt \
        -CAkey ca.key -addext "subjectAltName=IP:$API" -addext basicConstraints=CA:FALSE
    echo admin,admin,1,system:masters >tokens.csv
    cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: e2e
clusters: [{name: e2e, cluster: {server: "https://$API", certificate-authority: $PWD/ca.crt}}]
users: [{name: e2e, user: {token: admin}}]
contexts: [{name: e2e, context: {cluster: e2e, user: e2e}}]
YAML
    chmod 600 "$KUBECONFIG"
    # As on GKE, a system priority needs a quota.
    cat >admission.yaml <<'YAML'
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]
YAML
}

start_api_server() {
    daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 \
        --advertise-address=10.0.0.1 --service-cluster-ip-range=10.96.0.0/24 \
        --tls-cert-file=/etc/kubernetes/api.crt --tls-private-key-file=/etc/kubernetes/api.key \
        --token-auth-file=/etc/kubernetes/tokens.csv --authorization-mode=RBAC \
        --service-account-key-file=/etc/kubernetes/api.crt --service-account-issuer=e2e \
        --service-account-signing-key-file=/etc/kubernetes/api.key --allow-privileged \
        --kubelet-preferred-address-types=InternalIP --enable-priority-and-fairness=false \
        --admission-control-config-file=/etc/kubernetes/admission.yaml --profiling=false
}

# configure_node CGROUP_DRIVER POD_SUBNET
configure_node() {
    local has_systemd=false
    [[ $1 != systemd ]] || has_systemd=true
    mkdir -p /etc/cni/net.d /etc/kubernetes/manifests
    cat >/etc/cni/net.d/10-pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$2", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
    cat >/etc/containerd/config.toml <<TOML
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/workload:e2e"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = $has_systemd
# Debian does not ship gVisor's own shim.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.safe]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "/payload/guest/safe.sh"
options.SystemdCgroup = $has_systemd
TOML
    cat >/etc/containerd/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $1
staticPodPath: /etc/kubernetes/manifests
clusterDNS: [10.96.0.10]
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
runtimeRequestTimeout: 10m
YAML
}

import_images() {
    for image in "$@"; do
        ctr --namespace k8s.io images import "$image" >/dev/null || return
    done
}

KUBELET=(kubelet --config=/etc/containerd/kubelet.yaml --kubeconfig="$KUBECONFIG" --housekeeping-interval=10m)

node_is_ready() {
    api GET /api/v1/nodes/$NODE | jq -e '.spec.taints == null
        and any(.status.conditions[]; .type == "Ready" and .status == "True")'
}

start_cluster() {
    configure_node systemd 10.244.0.0/24
    cd /etc/kubernetes || return
    ip link add node type dummy
    ip address add 10.0.0.1/24 dev node
    ip address add "$API/32" dev node
    ip link set node up
    ip route add default dev node
    write_configuration 2>/dev/null

    daemon etcd --data-dir=/dev/shm/etcd
    start_api_server
    systemctl start containerd
    import_images /payload/images/*.tar
    within 400 api GET /readyz || return
    local client=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
    local controllers=daemonset,job,garbagecollector,namespace,nodelifecycle,serviceaccount
    daemon kube-controller-manager "${client[@]}" --root-ca-file="$PWD/ca.crt" \
        --controllers="$controllers,root-ca-cert-publisher" --node-monitor-grace-period=1h
    daemon kube-scheduler "${client[@]}"
    daemon "${KUBELET[@]}" --node-ip=10.0.0.1
    within 400 node_is_ready
}
