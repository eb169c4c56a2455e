# Asks every node whether it can enforce. It guards nothing, and leaves nothing in the kernel.
#
#   sed "s|localhost/readguard|$IMAGE|" deploy/preflight.yaml | kubectl apply -f -
#   kubectl -n readguard-preflight get pods -o wide    # Running if it can, and Init:Error if not
#   kubectl -n readguard-preflight logs POD -c doctor
#   kubectl delete namespace readguard-preflight
apiVersion: v1
kind: Namespace
metadata:
  name: readguard-preflight
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# For OpenShift. Elsewhere it grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: privileged, namespace: readguard-preflight }
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: privileged, namespace: readguard-preflight }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: privileged }
subjects: [{ kind: ServiceAccount, name: default, namespace: readguard-preflight }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: readguard-preflight
  namespace: readguard-preflight
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: readguard-preflight
  template:
    metadata:
      labels:
        app.kubernetes.io/name: readguard-preflight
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
        - name: doctor
          image: localhost/readguard:0.2.0
          args: [doctor, --containers]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
      containers:
        # A ready pod means that the node can enforce. The image has no `sleep`, so this waits on its stdin.
        - name: done
          image: localhost/readguard:0.2.0
          args: [report, "-"]
          stdin: true
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsUser: 65534
