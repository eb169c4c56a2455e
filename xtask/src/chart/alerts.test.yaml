# For `promtool test rules`. Each alert has a case in which it fires, and a near miss.
rule_files: [../../../deploy/helm/readguard/files/alerts.yaml]
tests:
  - name: a guard stops answering
    interval: 1m
    input_series:
      - series: 'up{job="readguard/readguard",node="n1"}'
        values: 0x60
      - series: 'readguard_enforcing{node="n2"}'
        values: 1x60
    alert_rule_test:
      - alertname: ReadguardDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, severity: critical }
            exp_annotations:
              summary: A guard does not answer, so new pods on its node are not guarded.
              description: "`kubectl get pods -o wide` in its namespace shows which."
  - name: no guard is scraped at all
    interval: 1m
    input_series:
      - series: 'up{job="kubelet"}'
        values: 1x60
    alert_rule_test:
      - alertname: ReadguardDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A guard does not answer, so new pods on its node are not guarded.
              description: "`kubectl get pods -o wide` in its namespace shows which."
  - name: a node has no guard, and neither has a virtual one
    interval: 1m
    input_series:
      - { series: 'kube_node_info{node="n1"}', values: 1x60 }
      - { series: 'kube_node_info{node="n2"}', values: 1x60 }
      - { series: 'kube_node_info{node="fargate-ip-1"}', values: 1x60 }
      - { series: 'up{job="readguard/readguard",node="n1"}', values: 1x60 }
    alert_rule_test:
      - { alertname: ReadguardMissing, eval_time: 5m, exp_alerts: [] }
      - alertname: ReadguardMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { node: n2, severity: warning }
            exp_annotations:
              summary: No guard runs on n2, so its pods are not guarded.
              description: Check `nodeSelector`, `affinity` and `tolerations`, or silence this for that node.
  - name: a guard restarts
    interval: 1m
    input_series:
      - series: 'up{job="readguard/readguard",node="n1"}'
        values: 1x26 0x3 1x30
      - series: 'readguard_enforcing{job="readguard/readguard",node="n1"}'
        values: 1x60
    alert_rule_test:
      - { alertname: ReadguardDown, eval_time: 30m, exp_alerts: [] }

  - name: a host cannot enforce
    interval: 1m
    input_series:
      - series: 'readguard_enforcing{job="readguard/readguard",node="n1",mechanism="none"}'
        values: 0x60
    alert_rule_test:
      - alertname: ReadguardNotEnforcing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, severity: critical }
            exp_annotations:
              summary: Agent pods on n1 are not guarded.
              description: The guard's log and `readguard doctor` give the cause.
  - name: a guard starts, and its mechanism becomes known
    interval: 1m
    input_series:
      - series: 'readguard_enforcing{job="readguard/readguard",node="n1",mechanism="none"}'
        values: 0x2 stale
      - series: 'readguard_enforcing{job="readguard/readguard",node="n1",mechanism="lsm"}'
        values: _x3 1x57
    alert_rule_test:
      - { alertname: ReadguardNotEnforcing, eval_time: 30m, exp_alerts: [] }

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - series: 'readguard_paused{job="readguard/readguard",node="n1"}'
        values: 1x60
    alert_rule_test:
      - alertname: ReadguardPaused
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, severity: warning }
            exp_annotations:
              summary: The guard on n1 is paused, and refuses nothing.
  - name: a pause of 20 minutes
    interval: 1m
    input_series:
      - series: 'readguard_paused{job="readguard/readguard",node="n1"}'
        values: 0x10 1x20 0x30
    alert_rule_test:
      - { alertname: ReadguardPaused, eval_time: 30m, exp_alerts: [] }

  - name: a selected pod runs in a sandbox
    interval: 1m
    input_series:
      - series: 'readguard_unguardable_workloads{job="readguard/readguard",node="n1"}'
        values: 2x60
    alert_rule_test:
      - alertname: ReadguardUnguardableWorkloads
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, severity: warning }
            exp_annotations:
              summary: A selected pod on n1 cannot be guarded.
              description: "`readguard status` names the pod and the reason."
  - name: none does
    interval: 1m
    input_series:
      - series: 'readguard_unguardable_workloads{job="readguard/readguard",node="n1"}'
        values: 0x60
    alert_rule_test:
      - { alertname: ReadguardUnguardableWorkloads, eval_time: 30m, exp_alerts: [] }

  - name: two nodes refuse one policy, which is one alert
    interval: 1m
    input_series:
      - series: 'readguard_policy_errors{job="readguard/readguard",node="n1"}'
        values: 1x60
      - series: 'readguard_policy_errors{job="readguard/readguard",node="n2"}'
        values: 1x60
    alert_rule_test:
      - alertname: ReadguardInvalidPolicy
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, severity: warning }
            exp_annotations:
              summary: A ReadPolicy is invalid, so its latest version is not in force.
              description: "`kubectl get readpolicies` shows which."
  - name: a bad edit is undone
    interval: 1m
    input_series:
      - series: 'readguard_policy_errors{job="readguard/readguard",node="n1"}'
        values: 0x27 1x3 0x30
    alert_rule_test:
      - { alertname: ReadguardInvalidPolicy, eval_time: 30m, exp_alerts: [] }

  - name: a watch stays down
    interval: 1m
    input_series:
      - series: 'readguard_source_up{job="readguard/readguard",node="n1",source="pods"}'
        values: 0x60
    alert_rule_test:
      - alertname: ReadguardSourceDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, source: pods, severity: warning }
            exp_annotations:
              summary: The guard on n1 cannot watch pods.
              description: What is in force stays in force, but changes are not seen.
  - name: the API server restarts
    interval: 1m
    input_series:
      - series: 'readguard_source_up{job="readguard/readguard",node="n1",source="pods"}'
        values: 1x25 0x5 1x30
    alert_rule_test:
      - { alertname: ReadguardSourceDown, eval_time: 30m, exp_alerts: [] }

  - name: a fault lasts
    interval: 1m
    input_series:
      - series: 'readguard_problem{job="readguard/readguard",node="n1",code="workload.cannot-scan"}'
        values: 1x60
    alert_rule_test:
      - alertname: ReadguardProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, code: workload.cannot-scan, severity: warning }
            exp_annotations:
              summary: The guard on n1 reports workload.cannot-scan.
              description: "`readguard status` gives the cause and the cure."
  - name: a fault passes
    interval: 1m
    input_series:
      - series: 'readguard_problem{job="readguard/readguard",node="n1",code="workload.cannot-scan"}'
        values: _x28 1x2 stale
    alert_rule_test:
      - { alertname: ReadguardProblem, eval_time: 30m, exp_alerts: [] }

  - name: a run keeps its slots
    interval: 1m
    input_series:
      - series: 'readguard_leaker_slots{job="readguard/readguard",node="n1",table="threads",workload="agents/bot"}'
        values: 4096x60
    alert_rule_test:
      - alertname: ReadguardLeaker
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, table: threads, workload: agents/bot, severity: warning }
            exp_annotations:
              summary: A run of agents/bot has used up its share of threads.
              description: "`readguard status` on n1 names the process."
  - name: a run gives them back
    interval: 1m
    input_series:
      - series: 'readguard_leaker_slots{job="readguard/readguard",node="n1",table="threads",workload="agents/bot"}'
        values: _x28 4096x2 stale
    alert_rule_test:
      - { alertname: ReadguardLeaker, eval_time: 30m, exp_alerts: [] }

  - name: a table is 81% full
    interval: 1m
    input_series:
      - series: 'readguard_table_used{job="readguard/readguard",node="n1",table="files"}'
        values: 81x60
      - series: 'readguard_table_capacity{job="readguard/readguard",node="n1",table="files"}'
        values: 100x60
    alert_rule_test:
      - alertname: ReadguardTableFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, table: files, severity: warning }
            exp_annotations:
              summary: The table files on n1 is over 80% full.
  - name: a table is 80% full
    interval: 1m
    input_series:
      - series: 'readguard_table_used{job="readguard/readguard",node="n1",table="files"}'
        values: 80x60
      - series: 'readguard_table_capacity{job="readguard/readguard",node="n1",table="files"}'
        values: 100x60
    alert_rule_test:
      - { alertname: ReadguardTableFilling, eval_time: 30m, exp_alerts: [] }

  - name: the kernel keeps skipping calls
    interval: 1m
    input_series:
      - series: 'readguard_missed_calls_total{job="readguard/readguard",node="n1"}'
        values: 0+120000x60
    alert_rule_test:
      - alertname: ReadguardMissedCalls
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: readguard/readguard, node: n1, severity: warning }
            exp_annotations:
              summary: The kernel on n1 keeps skipping hooks, so a cap may trip late.
              description: Under fmod_ret, or before Linux 6.2, a denial can be skipped too.
  - name: it skips one now and then
    interval: 1m
    input_series:
      - series: 'readguard_missed_calls_total{job="readguard/readguard",node="n1"}'
        values: 0+3000x60
    alert_rule_test:
      - { alertname: ReadguardMissedCalls, eval_time: 30m, exp_alerts: [] }

  - name: pods keep being refused
    interval: 1m
    input_series:
      - series: 'readguard_refusals_total{job="readguard/readguard",node="n1",namespace="agents",policy="default",rule="pagemap",enforced="true"}'
        values: 0+1x60
    alert_rule_test:
      - alertname: ReadguardRefusals
        eval_time: 30m
        exp_alerts:
          - exp_labels: { namespace: agents, policy: default, rule: pagemap, severity: info }
            exp_annotations:
              summary: Pods in agents keep running into the rule pagemap.
  - name: one burst, and a rule that only audits
    interval: 1m
    input_series:
      - series: 'readguard_refusals_total{job="readguard/readguard",node="n1",namespace="agents",policy="default",rule="pagemap",enforced="true"}'
        values: 0x27 50x33
      - series: 'readguard_refusals_total{job="readguard/readguard",node="n1",namespace="agents",policy="default",rule="pagemap",enforced="false"}'
        values: 0+1x60
    alert_rule_test:
      - { alertname: ReadguardRefusals, eval_time: 30m, exp_alerts: [] }
