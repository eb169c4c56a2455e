# shellcheck shell=bash
# The Kubernetes scenarios that remove or replace the release.

uninstall() {
    check "the guard has objects in the kernel" kernel_is_loaded
    check "helm uninstall" release uninstall readguard --timeout 4m
    check "the reader is free" turns agent.version allowed
    check "every guard's pod is gone" within 300 no_guard_is_left
    check "no program, map or pin is left" within 20 kernel_is_clean
    ! systemctl --quiet is-active e2e-worker || stop_worker
}

is_installed() { api GET "$CONTROL" &>/dev/null; }

upgrade_as_the_manual_does() {
    kubectl apply --server-side --force-conflicts -f /payload/deploy/kubernetes/crd.yaml &&
        release upgrade readguard "$CHART" --reset-then-reuse-values \
            --set image.repository=localhost/readguard
}

# From the chart and the image of the last release, under Helm 3.
upgrade() {
    local -x HELM=helm3
    local from
    ! is_installed || uninstall
    kubectl delete -f /payload/deploy/kubernetes/crd.yaml >/dev/null
    import_images /payload/released/image.tar
    check "the last release installs" release install readguard \
        /payload/released/deploy/helm/readguard --values values.yaml --set image.repository=localhost/released
    check "and refuses" turns agent.version refused 300
    check "its guard is ready" within 120 prints '200$' guard_get /readyz
    from=$(tries bystander.version)
    survives upgrade upgrade_as_the_manual_does
    check "only one pinned format is there" within 60 prints '^v2$' sh -c 'ls /sys/fs/bpf/readguard/* | xargs'
    check "no guard is pending on the virtual node" within 60 \
        prints '"items": ?\[\]' api GET "$GUARDS&fieldSelector=status.phase=Pending"
    check "the unlabelled reader was never refused" stays bystander.version allowed "$from"
}

# As Argo CD does it before 3.3, and on a prune.
removal() {
    is_installed || release install readguard "$CHART" --values values.yaml --wait --timeout 6m >/dev/null
    check "the reader is refused" turns agent.version refused
    check "the release is deleted without its hook" release uninstall readguard --no-hooks
    check "the reader is free" turns agent.version allowed 120
    check "the guard's pod is gone" within 300 no_guard_is_left
    check "no program, map or pin is left" within 20 kernel_is_clean

    check "it is installed again" release install readguard "$CHART" --values values.yaml --wait --timeout 6m
    check "and refuses" turns agent.version refused
    api DELETE /api/v1/namespaces/readguard >/dev/null
    check "deleting its namespace frees the reader" turns agent.version allowed 120
    check "the namespace goes" within 300 prints 404 api GET /api/v1/namespaces/readguard
    check "and nothing is left in the kernel" within 20 kernel_is_clean
    api DELETE "$POLICIES" >/dev/null
}

# The plain manifests, first on a node that cannot enforce: it has the pins of a later release.
manifests() {
    local deploy=/payload/deploy
    ! is_installed || uninstall
    mkdir -p "/sys/fs/bpf/readguard/$(</run/pins-dir)/v99"
    check "the plain manifests apply" kubectl apply --server-side --force-conflicts \
        -f $deploy/kubernetes/namespace.yaml -f $deploy/kubernetes/crd.yaml \
        -f $deploy/kubernetes/readguard.yaml
    check "a node that cannot enforce says so" \
        within 300 prints '^readguard_enforcing.* 0$' guard_get /metrics
    check "it is not ready" prints '503$' guard_get /readyz
    check "and stays up" prints '200$' guard_get /healthz

    rm -r /sys/fs/bpf/readguard
    api DELETE "$GUARDS" >/dev/null
    check "once cured, it is ready" within 300 prints '200$' guard_get /readyz
    check "the manifests are deleted" kubectl delete -f $deploy/kubernetes/readguard.yaml
    check "the guard's pod is gone" within 300 no_guard_is_left
    check "its programs are not" kernel_is_loaded
    check "the clean-up manifest applies" kubectl apply -f $deploy/cleanup.yaml
    check "and rolls out" kubectl --namespace readguard-cleanup rollout status \
        daemonset/readguard-cleanup --timeout=2m
    check "no program, map or pin is left" within 20 kernel_is_clean
}

# The tag of the image, for the manual's upgrade.
git() { echo 1234567; }

manual() {
    local IMAGE name
    ! is_installed || uninstall
    enter_clone || return
    typed kubernetes 'IMAGE='
    for name in 0.2.0 "$(git)"; do
        ctr --namespace k8s.io images tag localhost/readguard:0.2.0 "$IMAGE:$name" >/dev/null
    done
    ctr --namespace k8s.io images tag docker.io/library/workload:e2e docker.io/library/busybox:stable >/dev/null
    api DELETE /api/v1/namespaces/readguard-cleanup &>/dev/null
    kubectl delete --ignore-not-found -f deploy/kubernetes/crd.yaml >/dev/null

    works kubernetes 'preflight.yaml'
    works kubernetes 'preflight get pods' Running
    works kubernetes 'delete namespace readguard-preflight'
    works kubernetes 'kubectl apply -f deploy/kubernetes/namespace.yaml'
    works kubernetes 'helm install'
    works kubernetes 'kubectl run'
    works kubernetes 'kubectl logs' 'File too large'
    works kubernetes 'kubectl describe' ReadRefused
    works kubernetes 'readguard status' '^state +running'
    works kubernetes kagent.yaml
    works kubernetes 'get readpolicies' 'kagent +.*True'
    typed audit '--tail=-1' >audit.jsonl
    works audit 'exec -i' default/pagemap
    works audit 'get readpolicies -o yaml' 'kind: ReadPolicy'
    works kubernetes 'create configmap'
    works kubernetes 'readguard status' '^state +PAUSED'
    works kubernetes 'delete configmap'
    typed kubernetes 'TAG='
    works kubernetes '--force-conflicts'
    works kubernetes 'helm upgrade readguard'
    check "the new tag rolls out" kubectl -n readguard rollout status daemonset/readguard --timeout=5m
    works kubernetes 'helm uninstall readguard'
    works kubernetes 'kubectl delete -f'

    works kubernetes 'helm template readguard' 'kind: CustomResourceDefinition'
    works kubernetes 'namespace.yaml -f'
    works kubernetes 'kubectl wait'
    works kubernetes 'kubernetes/readguard.yaml'
    works kubernetes 'readguard status' '^state +running'
    check "the same objects are deleted" kubectl delete -f deploy/kubernetes/readguard.yaml
    check "the guard's pod is gone" within 300 no_guard_is_left
    works kubernetes 'cleanup.yaml |'
    works kubernetes 'rollout status daemonset/readguard-cleanup'
    works kubernetes 'delete namespace readguard-cleanup'
    check "no program, map or pin is left" within 20 kernel_is_clean
}
