groups:
  - name: readguard
    rules:
      - alert: ReadguardDown
        expr: up{job=~".+/readguard"} == 0 or absent(readguard_enforcing)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A guard does not answer, so new pods on its node are not guarded.
          description: "`kubectl get pods -o wide` in its namespace shows which."
      - alert: ReadguardMissing
        expr: >-
          max by (node) (kube_node_info{os_image!~"Windows.*", node!~"fargate-.*|virtual-.*"})
          unless on (node) up{job=~".+/readguard"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No guard runs on {{ $labels.node }}, so its pods are not guarded.
          description: Check `nodeSelector`, `affinity` and `tolerations`, or silence this for that node.
      - alert: ReadguardNotEnforcing
        expr: max without (mechanism) (readguard_enforcing) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Agent pods on {{ $labels.node }} are not guarded.
          description: The guard's log and `readguard doctor` give the cause.
      - alert: ReadguardPaused
        expr: readguard_paused == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The guard on {{ $labels.node }} is paused, and refuses nothing.
      - alert: ReadguardUnguardableWorkloads
        expr: readguard_unguardable_workloads > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A selected pod on {{ $labels.node }} cannot be guarded.
          description: "`readguard status` names the pod and the reason."
      - alert: ReadguardInvalidPolicy
        expr: max without (instance, node, pod) (readguard_policy_errors) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A ReadPolicy is invalid, so its latest version is not in force.
          description: "`kubectl get readpolicies` shows which."
      - alert: ReadguardSourceDown
        expr: readguard_source_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The guard on {{ $labels.node }} cannot watch {{ $labels.source }}.
          description: What is in force stays in force, but changes are not seen.
      - alert: ReadguardProblem
        expr: readguard_problem == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The guard on {{ $labels.node }} reports {{ $labels.code }}.
          description: "`readguard status` gives the cause and the cure."
      - alert: ReadguardLeaker
        expr: readguard_leaker_slots > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run of {{ $labels.workload }} has used up its share of {{ $labels.table }}.
          description: "`readguard status` on {{ $labels.node }} names the process."
      - alert: ReadguardTableFilling
        expr: readguard_table_used / readguard_table_capacity > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The table {{ $labels.table }} on {{ $labels.node }} is over 80% full.
      - alert: ReadguardMissedCalls
        # A kernel that preempts its own code skips some calls as a matter of course.
        expr: rate(readguard_missed_calls_total[5m]) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The kernel on {{ $labels.node }} keeps skipping hooks, so a cap may trip late.
          description: Under fmod_ret, or before Linux 6.2, a denial can be skipped too.
      - alert: ReadguardRefusals
        expr: >-
          sum by (namespace, policy, rule) (rate(readguard_refusals_total{enforced="true"}[5m])) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Pods in {{ $labels.namespace }} keep running into the rule {{ $labels.rule }}.
