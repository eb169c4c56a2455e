# shellcheck shell=bash
# Making and watching the pods under test, which live in the namespace `agents`.

PODS=/api/v1/namespaces/agents/pods
GUARDS='/api/v1/namespaces/readguard/pods?labelSelector=app.kubernetes.io/component=guard'

create() { api POST "$1" -H 'Content-Type: application/yaml' --data-binary "$2" >/dev/null; }
merge() { api PATCH "$1" -H 'Content-Type: application/merge-patch+json' -d "$2" >/dev/null; }

container() {
    echo "{name: $1, image: 'workload:e2e', command: [sh, -c, '$2'],
        volumeMounts: [{name: results, mountPath: /results}]}"
}

# pod NAME TAG SCRIPT [INIT SCRIPT]: an empty tag leaves the pod unlabelled.
# The host's network saves seconds of emulated set-up.
pod() {
    echo "
apiVersion: v1
kind: Pod
metadata: {name: $1, namespace: agents, labels: {${2:+readguard.dev/tag: $2}}}
spec:
  nodeName: $NODE
  hostNetwork: true
  automountServiceAccountToken: false
  restartPolicy: Never
  initContainers: [${4:+$(container init "$4")}]
  containers: [$(container main "$3")]
  volumes: [{name: results, hostPath: {path: $RESULTS}}]"
}

start_pod() { create $PODS "$(pod "$@")"; }
pod_is() { equal "$(api GET "$PODS/$1" | jq -r .status.phase)" "$2"; }
pod_log() { api GET "$PODS/$1/log"; }

guard() { api GET "$GUARDS&fieldSelector=spec.nodeName=$NODE" | jq -r ".items[] | select(.metadata.deletionTimestamp == null) | $1"; }
guard_log() { api GET "/api/v1/namespaces/readguard/pods/$(guard .metadata.name)/log"; }
guard_get() { curl -sS --max-time 20 -w '%{http_code}\n' "http://$(guard .status.podIP):9464$1"; }

# The guard's pid in the guest's own pid namespace, on either node.
guard_pid() {
    local id
    id=$(guard '.status.containerStatuses[0].containerID | sub(".*/"; "")')
    find /sys/fs/cgroup -path "*$id*" -name cgroup.procs -exec cat {} + | sort -n | head -n 1 | grep .
}

guard_status() { kubectl --namespace readguard exec "$(guard .metadata.name)" -- readguard status "$@"; }
no_guard_is_left() { prints '"items": ?\[\]' api GET "$GUARDS"; }

# guard_replaced PID: another process than this one guards, and is ready.
guard_replaced() {
    local pid
    pid=$(guard_pid) && [[ $pid != "$1" ]] && prints '^200$|200$' guard_get /readyz
}

release() { "${HELM:-helm}" --namespace readguard "$@"; }

diagnose() {
    kubectl get pods,readpolicies --all-namespaces
    api GET /api/v1/events | jq -r '[.items[] | select(.type == "Warning")][-8:][]
        | "\(.involvedObject.name) \(.reason) \(.message)"'
    guard_log | grep -v '"action"' | tail -n 20
    journalctl --no-pager --lines=8
}
