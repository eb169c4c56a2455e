apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata:
  name: everything
spec:
  mode: audit
  workloads:
    - tag: builder
    - cgroup: /system.slice/builder*.service
    - executable: /opt/bin/builder
    - env: BUILDER=yes
    - user: 1001
    - unit: builder@*.service
    - container: { name: "box-*", image: "example/box:*", labels: { team: "a b" } }
    - pod:
        namespaces: [builds]
        matchLabels: { example.com/sandbox: "true" }
        matchExpressions:
          - { key: tier, operator: NotIn, values: [system] }
  exclude:
    - pod: { namespaces: [profiling] }
  nodeSelector: { pool: builds }
  taskEnv: TASK_ID
  rules:
    - { name: pagemap, paths: [/proc/self/pagemap], action: cap, maxSequential: 1536KiB }
    - { name: zero, paths: [/dev/zero, /dev/full], action: cap, maxBytes: 1GB, maxRetained: 1MiB }
    - { name: walk, paths: [/proc/*/pagemap], action: cap, maxWalked: 2MiB, mode: audit }
    - { name: keys, paths: [/dev/urandom], action: cap, maxMemoryShare: 12.5%, maxDiskShare: 90%, maxDiscarded: 1GiB, kill: true }
    - { name: ports, paths: [/dev/ttyUSB*], action: deny, when: blocking, quiet: true }
    - { name: symbols, paths: [/proc/kallsyms], action: deny, message: "Très long 😀" }
  processRules:
    - { name: out-of-memory, reserve: 1536MiB, message: Split the job. }
    - { name: agent-fifo, after: 1h 30m, mode: audit }
    - { name: long-walk, enabled: false }
  include: [baseline]
