image:
  # Where your nodes pull the image from. A chart from a release has it filled in.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:4f53...; takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# `audit` puts every policy in audit mode: reads are reported, and none is refused.
mode: enforce

# The ReadPolicy `default`: the `baseline` rules, for pods and namespaces with the label
# readguard.dev/tag=agent.
defaultPolicy:
  enabled: true

# More ReadPolicy objects: each key is a name, and each value a `spec`.
policies: {}
#   kagent:
#     workloads:
#       - pod: { matchLabels: { app: kagent } }
#     include: [baseline]

# Holds a new container to `baseline` until its labels are known, for this long at most:
# `10s`, say, and up to `1h`.
holdUnknown: ""

# The key of a taint that the guard takes off its node once it enforces. Setting it lets the
# guard patch nodes. For the Cluster Autoscaler: startup-taint.cluster-autoscaler.kubernetes.io/readguard
startupTaint: ""

# Added to `readguard run`.
extraArgs: []
extraEnv: []

# Serves /metrics, /healthz and /readyz.
port: 9464
# In an IPv6 cluster, "[::]".
listenAddress: 0.0.0.0
# Lets the guard start before the node's pod network does. `port` is then opened on the node.
hostNetwork: false

readiness:
  # A guard that cannot enforce is not Ready. Turn this off if some nodes never will, and your
  # tools wait for every pod; the metric and the Event still tell.
  requireEnforcement: true

# A guard that does not become Ready stops the rollout. `auto` is a tenth of the nodes, and as many
# again as are not Ready when Helm runs, so that nodes which can never enforce hold nothing up.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: auto

# With `false`, the guard gets only the capabilities that it uses, no devices, and the runtime's
# seccomp profile. It is still root, with CAP_SYS_ADMIN.
privileged: true

# Lets the guards reach only the API server's ports and DNS, and be reached only on `port`.
networkPolicy:
  enabled: false
  # NetworkPolicy peers. With none, any pod may scrape.
  metricsFrom: []
  apiServerPorts: [443, 6443]

# The kernel's tables count as the guard's memory.
resources:
  requests: { cpu: 50m, memory: 64Mi }
  limits: { memory: 256Mi }

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
# Nodes with these labels get no guard, whatever `affinity` says: virtual nodes would keep its pod
# Pending for ever. Their pods are not guarded. Set a label to [] to drop it.
skipNodes:
  eks.amazonaws.com/compute-type: [fargate]
  type: [virtual-kubelet]
podAnnotations: {}
podLabels: {}

# Lets the guard use the SCC `privileged`, and leaves the hook's user id to the cluster. Helm detects
# OpenShift by itself, except in `helm template`.
openshift: false

# Takes the programs out of every node's kernel on `helm uninstall`. Without Helm, as under Argo CD,
# each guard then unloads when it finds that its DaemonSet is gone, or has left its node.
uninstallHook:
  enabled: true
  timeoutSeconds: 120
  # Not the guard's own, which could keep the Job off every node, or put it on one that is down.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# For the Prometheus Operator. `labels` are those by which your Prometheus finds these objects.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
