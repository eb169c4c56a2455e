# `cargo xtask chart` lints the chart with these, which turn on every optional part.
image:
  repository: localhost/readguard
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
imagePullSecrets: [{ name: registry }]
mode: audit
policies:
  kagent:
    workloads:
      - pod: { matchLabels: { app: kagent } }
    rules:
      - { name: zero, paths: [/dev/zero], action: cap, maxBytes: 1048576 }
    include: [baseline]
holdUnknown: 10s
startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/readguard
extraArgs: [--state-dir=/run/readguard]
extraEnv: [{ name: NO_COLOR, value: "1" }]
listenAddress: "[::]"
hostNetwork: true
readiness: { requireEnforcement: false }
updateStrategy: { type: OnDelete }
podAnnotations: { team: platform }
podLabels: { team: platform }
uninstallHook: { tolerations: [{ key: dedicated, operator: Exists }] }
podMonitor: { enabled: true, labels: { release: prometheus } }
prometheusRule: { enabled: true, labels: { release: prometheus } }
dashboard: { enabled: true }
openshift: true
enabled: true
privileged: false
networkPolicy:
  enabled: true
  metricsFrom: [{ namespaceSelector: { matchLabels: { team: monitoring } } }]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{ key: pool, operator: In, values: [agents] }]
        - matchFields: [{ key: metadata.name, operator: In, values: [spare] }]
