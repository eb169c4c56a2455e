# shellcheck shell=bash source-path=SCRIPTDIR
# The scenarios of `cargo xtask e2e kubernetes`.

cd /payload/guest || exit
. ./checks.sh
. ./manual.sh
. ./node.sh
. ./cluster.sh
. ./pods.sh
. ./prometheus.sh
. ./releases.sh
. ./rollouts.sh
. ./worker.sh

# The functions that run after `install`, in order.
# shellcheck disable=SC2034 # xtask reads it.
SCENARIOS=(refusal restricted memory kinds sandbox privileges policies pausing continuity outages
    first_read rendered preflight second_node monitoring rollout narrowing uninstall upgrade
    removal manifests manual)

CHART=/payload/deploy/helm/readguard
POLICIES=/apis/readguard.dev/v1alpha1/readpolicies
CONTROL=/api/v1/namespaces/readguard/configmaps/readguard-control
TAINT=startup-taint.cluster-autoscaler.kubernetes.io/readguard
# The labelled pod that loops on this node.
READER=agent

install() {
    check "the cluster starts" start_cluster
    ((failures == 0)) || return
    create /api/v1/namespaces 'metadata: {name: agents}'
    within 30 api GET /api/v1/namespaces/agents/serviceaccounts/default
    start_pod agent agent 'reader agent'
    start_pod bystander '' 'reader bystander'
    check "without a guard, a labelled pod reads the file" turns agent.version allowed 180
    check "and so does an unlabelled one" turns bystander.version allowed 90
    remember_kernel

    merge /api/v1/nodes/guest "$(jq -n --arg key $TAINT '{spec: {taints: [{$key, effect: "NoSchedule"}]}}')"
    # It has no kubelet, so a guard that is placed on it never starts.
    create /api/v1/nodes 'metadata: {name: virtual,
        labels: {kubernetes.io/os: linux, eks.amazonaws.com/compute-type: fargate}}'
    check "the node has no BPF filesystem" remove_bpffs
    check "the namespace is applied" kubectl apply -f /payload/deploy/kubernetes/namespace.yaml
    check "helm install --wait, beside a virtual node" \
        release install readguard $CHART --values values.yaml --wait --timeout 6m
    check "the pod that was already running is refused" turns agent.version refused
    check "the start-up taint is taken off" within 60 node_is_ready
    ls /sys/fs/bpf/readguard >/run/pins-dir
}

# The README's commands, with the image that is at hand.
try_as_the_readme_does() {
    kubectl run "try-$NODE" --restart=Never --image=workload:e2e --labels=readguard.dev/tag=agent \
        --overrides="{\"spec\": {\"nodeName\": \"$NODE\"}}" -- "${STREAM_PAGEMAP[@]}" &&
        within 300 prints 'File too large' kubectl logs "try-$NODE" &&
        within 60 prints 'ReadRefused.*pagemap' kubectl describe pod "try-$NODE"
}

refusal() {
    start_pod streamer agent "${STREAM_PAGEMAP[*]}"
    start_pod free-streamer '' "${STREAM_PAGEMAP[*]}"
    start_pod untrusted untrusted 'cat /proc/self/status && ! cat /proc/self/pagemap'
    check "a labelled pod that streams pagemap gets EFBIG" \
        within 300 prints 'File too large' pod_log streamer
    check "an unlabelled one streams it" within 300 pod_is free-streamer Succeeded
    check "a pod starts under strict, and is refused pagemap" within 300 pod_is untrusted Succeeded
    check "kubectl exec is covered" prints 'File too large' \
        kubectl --namespace agents exec agent -- "${STREAM_PAGEMAP[@]}"
    check "the log names the pod, its namespace and the rule" prints \
        '"rule":"pagemap".*"namespace":"agents","name":"streamer"' \
        kubectl --namespace readguard logs daemonset/readguard
    check "the README's pod is refused, and an Event on it says why" try_as_the_readme_does
    check "the metric names the namespace and the rule" prints \
        '^readguard_refusals_total\{namespace="agents".*rule="pagemap"' guard_get /metrics
    check "the unlabelled reader is untouched" stays bystander.version allowed 1
    note "the guard: $(grep VmRSS "/proc/$(guard_pid)/status" | xargs)"
}

# A pod guards itself and hears why, where Pod Security allows no hostPath and no privilege.
restricted() {
    create /api/v1/namespaces 'metadata: {name: restricted, labels: {pod-security.kubernetes.io/enforce: restricted}}'
    within 30 api GET /api/v1/namespaces/restricted/serviceaccounts/default
    # shellcheck disable=SC2016
    local script='readguard attach $$$$; dd if=/proc/self/pagemap of=/dev/null bs=64k count=65536
        echo "{\"hook_event_name\": \"PostToolUse\"}" | readguard hook'
    check "a restricted namespace admits the pod" create /api/v1/namespaces/restricted/pods "$(
        jq -n --arg script "$script" '{metadata: {name: "agent"}, spec: {
            nodeName: "guest", restartPolicy: "Never", automountServiceAccountToken: false,
            securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: "RuntimeDefault"}},
            containers: [{name: "main", image: "self-guarded:e2e", command: ["sh", "-c", $script],
                securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: ["ALL"]}}}]}}'
    )"
    check "its hook has the reason" within 300 prints 'additionalContext.*pagemap' \
        api GET /api/v1/namespaces/restricted/pods/agent/log
}

# fill_memory NAME TAG: a pod that keeps all of /dev/zero, under a memory limit.
fill_memory() {
    create $PODS "$(pod "$1" "$2" 'cat /dev/zero | tail >/dev/null' |
        sed 's/name: main,/& resources: {limits: {memory: 300Mi}},/')"
}

ended_as() {
    equal "$(api GET "$PODS/$1" | jq -r '.status.containerStatuses[0].state.terminated.reason')" "$2"
}

memory() {
    fill_memory free-hoarder ''
    check "an unlabelled pod that keeps /dev/zero is killed at its limit" \
        within 300 ended_as free-hoarder OOMKilled
    fill_memory hoarder agent
    check "a labelled one gets EFBIG" within 300 prints 'File too large' pod_log hoarder
    check "and ends by itself" within 120 ended_as hoarder Completed
    check "the event names its cgroup" prints '"resource":"memory","place":"[^"]*kubepods' guard_log
}

sandbox() {
    create /apis/node.k8s.io/v1/runtimeclasses '{metadata: {name: safe}, handler: safe}'
    check "no pod counts as unguardable" prints '^readguard_unguardable_workloads 0' guard_get /metrics
    create $PODS "$(pod sandboxed agent 'cat /proc/version >/results/sandboxed; sleep 600' |
        sed 's/hostNetwork: true/runtimeClassName: safe/')"
    check "a labelled pod under gVisor reads the denied file" \
        within 180 prints '^Linux version' latest sandboxed
    check "it counts as unguardable, though no name says so" \
        within 60 prints '^readguard_unguardable_workloads 1' guard_get /metrics
    check "an Event on it says so" within 60 prints 'NotGuarded.*gVisor' \
        kubectl --namespace agents describe pod sandboxed
    merge $PODS/sandboxed '{"metadata": {"labels": null}}'
    check "unlabelled, it no longer counts" \
        within 60 prints '^readguard_unguardable_workloads 0' guard_get /metrics
    api DELETE "$PODS/sandboxed?gracePeriodSeconds=1" >/dev/null
}

# Sidecars, static pods and ephemeral containers.
kinds() {
    create $PODS "$(pod with-sidecar agent 'sleep 600' 'reader sidecar' |
        sed 's/name: init,/name: sidecar, restartPolicy: Always,/')"
    pod static agent 'reader static' >/etc/kubernetes/manifests/static.yaml
    merge $PODS/agent/ephemeralcontainers "$(jq -n '{spec: {ephemeralContainers: [
        {name: "debug", image: "workload:e2e", command: ["cat", "/proc/version"]}]}}')"
    check "a sidecar is refused" turns sidecar.version refused 300
    check "from its first try" stays sidecar.version refused 1
    check "a static pod is refused, once the API has its mirror" turns static.version refused 300
    check "an ephemeral container is refused" \
        within 300 prints 'Permission denied' api GET "$PODS/agent/log?container=debug"
    check "status finds the static pod guarded" within 300 guard_status --pod agents/static-guest
    check "kubectl describe shows its Event" within 60 prints ReadRefused \
        kubectl --namespace agents describe pod static-guest
    rm /etc/kubernetes/manifests/static.yaml
    api DELETE "$PODS/with-sidecar?gracePeriodSeconds=1" >/dev/null
}

as_guard() { api "$@" -H 'Impersonate-User: system:serviceaccount:readguard:readguard'; }

server_takes_the_chart() {
    release template $CHART --values $CHART/ci/all-options-values.yaml \
        --set podMonitor.enabled=false,prometheusRule.enabled=false >/run/rendered.yaml &&
        kubectl apply --dry-run=server --validate=strict -f /run/rendered.yaml
}

privileges() {
    local own patch=(-H 'Content-Type: application/merge-patch+json' -d)
    local other_image='{"spec": {"containers": [{"name": "readguard", "image": "other"}]}}'
    own=/api/v1/namespaces/readguard/pods/$(guard .metadata.name)
    check "the guard may list pods" as_guard GET $PODS
    check "but not Secrets" prints 403 as_guard GET /api/v1/secrets
    check "nor change a guard's image" prints 403 as_guard PATCH "$own" "${patch[@]}" "$other_image"
    check "nor a policy" prints 403 as_guard PATCH $POLICIES/default "${patch[@]}" '{}'
    check "the API server takes the shipped examples" \
        kubectl apply --dry-run=server -f /payload/policies/examples
    for HELM in helm3 helm; do
        check "and all that $HELM renders, with no key unknown" server_takes_the_chart
    done
}

deny_loadavg() {
    create $POLICIES "
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata: {name: loadavg}
spec:
  workloads: [{pod: {namespaces: [agents], matchLabels: {readguard.dev/tag: agent}}}]
  rules: [{name: loadavg, paths: [/proc/loadavg], action: $1}]"
}

policies() {
    local policy=$POLICIES/loadavg label='{"metadata": {"labels": {"readguard.dev/tag": %s}}}'
    check "the API server rejects an unknown action" prints 422 deny_loadavg forbid
    deny_loadavg deny
    check "a new policy takes effect" turns agent.loadavg refused
    merge $policy '{"spec": {"mode": "audit"}}'
    check "in audit mode it refuses nothing" turns agent.loadavg allowed
    check "and reports" within 10 prints '"enforced":false,"policy":"loadavg"' guard_log
    merge $policy '{"spec": {"mode": "enforce"}}'
    check "changed back, it refuses" turns agent.loadavg refused
    check "and is marked valid" within 60 prints '"observedGeneration": ?3' api GET $policy

    local from
    from=$(tries agent.loadavg)
    merge $policy '{"spec": {"rules": [{"name": "x", "paths": ["/etc/passwd"], "action": "deny"}]}}'
    check "an invalid change is reported on the object" within 60 prints False \
        kubectl get readpolicy loadavg
    check "and the last good version stays in force" stays agent.loadavg refused "$from"
    local pid
    pid=$(guard_pid)
    kill -KILL "$pid"
    check "a guard that never saw that version starts" within 300 guard_replaced "$pid"
    check "and finds it in the object's status" stays agent.loadavg refused "$from"
    api DELETE $policy >/dev/null
    check "a deleted policy stops refusing" turns agent.loadavg allowed

    for object in $PODS/bystander /api/v1/namespaces/agents; do
        merge "$object" "${label/\%s/\"agent\"}"
        check "a label on ${object#/api/v1/} takes effect" turns bystander.version refused
        merge "$object" "${label/\%s/null}"
        check "and so does its removal" turns bystander.version allowed
    done
}

pausing() {
    local from pid
    merge $CONTROL '{"data": {"paused": "true"}}'
    check "the cluster's switch pauses the node" turns agent.version allowed
    from=$(tries agent.version)
    check "helm upgrade" release upgrade readguard $CHART --reuse-values \
        --set dashboard.enabled=true
    check "leaves the pause alone" stays agent.version allowed "$from"
    check "the metric shows it" prints '^readguard_paused 1' guard_get /metrics
    merge $CONTROL '{"data": {"paused": null}}'
    check "and the node resumes" turns agent.version refused

    kubectl --namespace readguard create configmap readguard-pause >/dev/null
    check "the ConfigMap readguard-pause pauses it too" turns agent.version allowed
    from=$(tries agent.version) pid=$(guard_pid)
    check "a forced upgrade" release upgrade readguard $CHART --reuse-values --server-side=false \
        --force-replace --set podAnnotations.forced=yes
    check "replaces the guard" within 300 guard_replaced "$pid"
    check "and keeps the pause" stays agent.version allowed "$from"
    kubectl --namespace readguard delete configmap readguard-pause >/dev/null
    check "deleting it resumes" turns agent.version refused
}

# survives NAME COMMAND...: the command replaces the guard, and no reader or new pod notices.
survives() {
    local pid from
    pid=$(guard_pid) from=$(tries "$READER.version")
    check "$1" "${@:2}"
    start_pod "during-$1" '' 'cat /proc/version'
    check "  a new guard takes over" within 300 guard_replaced "$pid"
    check "  an unlabelled pod starts meanwhile" within 300 pod_is "during-$1" Succeeded
    check "  nothing gets through" stays "$READER.version" refused "$from"
}

continuity() {
    local from bystander
    bystander=$(tries bystander.version)
    survives sigkill kill -KILL "$(guard_pid)"
    survives pod-deletion api DELETE "$GUARDS"
    survives helm-upgrade release upgrade readguard $CHART --reuse-values --set holdUnknown=10s
    survives helm-rollback release rollback readguard

    from=$(tries agent.version)
    systemctl stop e2e-kube-apiserver
    sleep 10
    check "nothing gets through while the API server is down" stays agent.version refused "$from"
    start_api_server
    check "the API server is back" within 300 api GET /readyz
    start_pod after-outage agent '! cat /proc/version'
    check "a new labelled pod is refused" within 300 pod_is after-outage Succeeded
    check "nothing got through on its return" stays agent.version refused "$from"
    check "the unlabelled reader was never refused" stays bystander.version allowed "$bystander"
}

# Starts a pod just after one of the guard's attempts to reach the API server has failed. Only the
# guard is cut off, so the kubelet learns of the pod first.
start_pod_as_the_guard_backs_off() {
    local status rule=(INPUT --source "$(guard .status.podIP)" --destination "$API" --protocol tcp
        --jump REJECT --reject-with tcp-reset)
    iptables --insert "${rule[@]}"
    # Its next packet on each connection gets a reset.
    ss --kill dst "$(guard .status.podIP)" >/dev/null
    within 60 prints '^readguard_source_up.source="pods". 0' guard_get /metrics && sleep 10
    status=$?
    iptables --delete "${rule[@]}"
    ((status == 0)) || return
    start_pod "returning-$1" agent '! cat /proc/version'
    within 120 prints 'Succeeded|Failed' api GET "$PODS/returning-$1" &&
        pod_is "returning-$1" Succeeded
}

outages() {
    local round
    for round in {1..10}; do
        check "a pod that starts as the API server returns is guarded, $round of 10" \
            start_pod_as_the_guard_backs_off "$round"
    done
}

one_shots_succeeded() {
    equal "$(api GET "$PODS?fieldSelector=status.phase=Succeeded" | grep -o '"name": *"one-shot-' |
        wc -l)" "$1"
}

# Three at a time: an emulated node that starts all of them at once runs into its own timeouts.
run_one_shots() {
    local last
    for last in {3..30..3}; do
        start_pod "one-shot-$((last - 2))" agent "$FIRST_READ" "$FIRST_READ"
        start_pod "one-shot-$((last - 1))" agent "$FIRST_READ"
        start_pod "one-shot-$last" agent "$FIRST_READ"
        within 300 first_reads_done $((last * 4 / 3)) || return
    done
    within 300 one_shots_succeeded 30
}

first_reads_done() { equal "$(tries first-read)" "$1"; }

first_read() {
    check "30 one-shot pods run, 10 with an init container" run_one_shots
    check "the first read of each container is refused" first_reads_refused 40
}

second_node() {
    local NODE=worker READER=far
    check "a node joins that is a container, with the cgroupfs driver" start_worker
    ((failures == 0)) || return
    check "its guard becomes ready" within 300 prints '200$' guard_get /readyz
    check "it has mounted a BPF filesystem there" on_worker mountpoint /sys/fs/bpf
    check "the README's pod is refused there" try_as_the_readme_does
    start_pod far agent 'reader far'
    start_pod far-bystander '' 'reader far-bystander'
    check "a labelled reader is refused" turns far.version refused 300
    check "an unlabelled one is not" turns far-bystander.version allowed 120
    check "its cgroup is cgroupfs's" on_worker sh -c 'ls -d /sys/fs/cgroup/kubepods/besteffort/pod*'
    check "status finds it guarded" within 60 guard_status --pod agents/far
    survives worker-sigkill kill -KILL "$(guard_pid)"
    survives worker-pod-deletion api DELETE "/api/v1/namespaces/readguard/pods/$(guard .metadata.name)"
    check "the first node's unlabelled reader is untouched" \
        stays bystander.version allowed "$(tries bystander.version)"
}

monitoring() {
    local nodes
    nodes=$(api GET "$GUARDS" | jq '.items | length')
    check "promtool finds no fault in the metrics" metrics_are_clean
    check "Prometheus starts, with the alerts" start_prometheus
    check "the dashboard counts $nodes enforcing" within 120 value_is "$(panel 0)" "$nodes"
    check "the one alert under way is for the looping reader" within 60 alerts_are ReadguardRefusals
    merge $CONTROL '{"data": {"paused": "true"}}'
    check "after a pause, it counts none" within 60 value_is "$(panel 0)" 0
    check "and that alert is under way too" within 60 alerts_are 'ReadguardPaused ReadguardRefusals'
    check "every query of the dashboard and the manual runs" every_query_has_data
    merge $CONTROL '{"data": {"paused": null}}'
    check "the node resumes" turns agent.version refused
    systemctl stop e2e-prometheus
}
