# shellcheck shell=bash
# The Kubernetes scenarios in which a change reaches the DaemonSet. They need the second node.

guards_with_image() {
    equal "$(api GET "$GUARDS" | jq "[.items[] | select(.spec.containers[0].image | test(\"$1\"))] | length")" "$2"
}

rolled_out() { kubectl --namespace readguard rollout status daemonset/readguard --timeout=8m; }

# The rest of the chart is there already.
apply_rendered_chart() {
    release template readguard "$CHART" --values values.yaml --show-only templates/uninstall-hook.yaml |
        kubectl --namespace readguard apply -f -
}

rendered() {
    local from
    from=$(tries agent.version)
    check "the rendered chart applies" apply_rendered_chart
    check "it has made no Job" prints 404 api GET /apis/batch/v1/namespaces/readguard/jobs/readguard-uninstall
    check "and has unloaded nothing" stays agent.version refused "$from"
    check "nor asked for that" equal "$(api GET "$CONTROL" | jq -r .data.unload)" null
}

rollout() {
    local from far
    from=$(tries agent.version) far=$(tries far.version)
    check "an upgrade to a broken image" release upgrade readguard "$CHART" --reuse-values --set image.tag=broken
    check "reaches one node" within 120 guards_with_image broken 1
    sleep 30
    check "and goes no further" guards_with_image broken 1
    check "both nodes go on enforcing" stays agent.version refused "$from"
    check "  the second too" stays far.version refused "$far"
    check "a rollback" release rollback readguard
    check "mends it" rolled_out
}

narrowing() {
    local from
    from=$(tries agent.version)
    merge /api/v1/nodes/guest '{"metadata": {"labels": {"pool": "agents"}}}'
    check "nodeSelector leaves the second node, and the guard loses its privilege" \
        release upgrade readguard "$CHART" --reuse-values --set nodeSelector.pool=agents,privileged=false
    check "that node unloads" turns far.version allowed 180
    check "the first gets its new guard" rolled_out
    check "which is ready" within 120 prints '200$' guard_get /readyz
    check "and has let nothing through" stays agent.version refused "$from"
    fill_memory narrow-hoarder agent
    check "it measures streams" within 300 ended_as narrow-hoarder Completed
    check "a rollback" release rollback readguard
    check "guards the second node again" turns far.version refused 300
    check "and ends" rolled_out
}

preflight() {
    check "the preflight manifest applies" kubectl apply -f /payload/deploy/preflight.yaml
    check "every node can enforce" kubectl --namespace readguard-preflight rollout status \
        daemonset/readguard-preflight --timeout=5m
    check "and says so" prints 'can enforce' kubectl --namespace readguard-preflight logs \
        daemonset/readguard-preflight --container doctor
    api DELETE /api/v1/namespaces/readguard-preflight >/dev/null
}
