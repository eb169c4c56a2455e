# Written by `cargo xtask chart`. Do not edit.
---
# Source: readguard/templates/quota.yaml
# Some clusters, such as GKE's, admit a system priority only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: readguard
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
spec:
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }

---
# Source: readguard/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: readguard
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
---
# Source: readguard/templates/control.yaml
# The uninstall hook sets `unload` here. A pause is a ConfigMap of its own, `readguard-pause`, which
# is no part of the release, so that no upgrade can lift it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: readguard-control
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
  annotations:
    helm.toolkit.fluxcd.io/driftDetection: disabled
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent

---
# Source: readguard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
rules:
  - { apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  - { apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch] }
  - { apiGroups: [readguard.dev], resources: [readpolicies], verbs: [list, watch] }
  - { apiGroups: [readguard.dev], resources: [readpolicies/status], verbs: [patch] }
---
# Source: readguard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: readguard }
subjects:
  - { kind: ServiceAccount, name: readguard, namespace: readguard }
---
# Source: readguard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: readguard
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [readguard-control, readguard-pause]
    verbs: [list, watch]
  # A guard notes on its own pod that it has unloaded.
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
---
# Source: readguard/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: readguard
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: readguard }
subjects:
  - { kind: ServiceAccount, name: readguard, namespace: readguard }

---
# Source: readguard/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: readguard
  namespace: readguard
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: readguard
      app.kubernetes.io/component: guard
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  # A guard that fails soon after its start stops a rollout too.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/component: guard
        app.kubernetes.io/name: readguard
    spec:
      serviceAccountName: readguard
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
        - name: readguard
          image: "localhost/readguard:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --kubernetes
            - --persist
            - --stay-up
            - --output=json
            - "--metrics=0.0.0.0:9464"
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_UID
              valueFrom: { fieldRef: { fieldPath: metadata.uid } }
            # Variables and not flags, so that `extraEnv` can override them.
            - { name: READGUARD_MOUNT_BPFFS, value: "true" }
          ports:
            - { name: metrics, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsUser: 0
          volumeMounts:
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true }
            - { name: state, mountPath: /run/readguard }
      volumes:
        - name: bpf
          hostPath: { path: /sys/fs/bpf, type: Directory }
        - name: cgroup
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        - name: state
          hostPath: { path: /run/readguard, type: DirectoryOrCreate }

---
# Source: readguard/templates/policies.yaml
apiVersion: readguard.dev/v1alpha1
kind: ReadPolicy
metadata:
  name: "default"
  labels:
    app.kubernetes.io/name: readguard
    app.kubernetes.io/version: "0.2.0"
spec:
  include:
  - baseline
  workloads:
  - tag: agent
