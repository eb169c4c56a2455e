# Removes what readguard left in the kernel of every node on which no guard runs.
#
#   sed "s|localhost/readguard|$IMAGE|" deploy/cleanup.yaml | kubectl apply -f -
#   kubectl -n readguard-cleanup rollout status daemonset/readguard-cleanup
#   kubectl delete namespace readguard-cleanup
apiVersion: v1
kind: Namespace
metadata:
  name: readguard-cleanup
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# For OpenShift. Elsewhere it grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: privileged, namespace: readguard-cleanup }
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: privileged, namespace: readguard-cleanup }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: privileged }
subjects: [{ kind: ServiceAccount, name: default, namespace: readguard-cleanup }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: readguard-cleanup
  namespace: readguard-cleanup
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: readguard-cleanup
  template:
    metadata:
      labels:
        app.kubernetes.io/name: readguard-cleanup
    spec:
      automountServiceAccountToken: false
      hostPID: true
      # imagePullSecrets: [{ name: SECRET }]
      terminationGracePeriodSeconds: 1
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # Virtual nodes would keep the pod Pending.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate] }
                  - { key: type, operator: NotIn, values: [virtual-kubelet] }
      initContainers:
        - name: unload
          image: localhost/readguard:0.2.0
          args: [unload, --if-stopped]
          env: [{ name: READGUARD_MOUNT_BPFFS, value: "true" }]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: state, mountPath: /run/readguard }
      containers:
        # A ready pod means that the node is done. The image has no `sleep`, so this waits on its stdin.
        - name: done
          image: localhost/readguard:0.2.0
          args: [report, "-"]
          stdin: true
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsUser: 65534
      volumes:
        - name: bpf
          hostPath: { path: /sys/fs/bpf, type: Directory }
        - name: state
          hostPath: { path: /run/readguard, type: DirectoryOrCreate }
