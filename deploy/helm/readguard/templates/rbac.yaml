apiVersion: v1
kind: ServiceAccount
metadata:
  name: readguard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: readguard
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  - { apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch] }
  - { apiGroups: [readguard.dev], resources: [readpolicies], verbs: [list, watch] }
  - { apiGroups: [readguard.dev], resources: [readpolicies/status], verbs: [patch] }
  {{- if .Values.startupTaint }}
  - { apiGroups: [""], resources: [nodes], verbs: [patch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: readguard
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: readguard }
subjects:
  - { kind: ServiceAccount, name: readguard, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: readguard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [readguard-control, readguard-pause]
    verbs: [list, watch]
  # A guard notes on its own pod that it has unloaded.
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  {{- if .Values.uninstallHook.enabled }}
  # A guard that is stopped asks whether it is being removed or replaced.
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [readguard], verbs: [list] }
  {{- end }}
  {{- if include "readguard.openshift" . }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: readguard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: readguard }
subjects:
  - { kind: ServiceAccount, name: readguard, namespace: {{ .Release.Namespace }} }
