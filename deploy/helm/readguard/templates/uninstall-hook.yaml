{{- if .Values.uninstallHook.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: readguard-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: readguard-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [readguard-control], verbs: [patch] }
  # In case it was deleted. RBAC cannot hold `create` to a name.
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  - { apiGroups: [""], resources: [pods], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: readguard-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: readguard-uninstall }
subjects:
  - { kind: ServiceAccount, name: readguard-uninstall, namespace: {{ .Release.Namespace }} }
{{- /* Only Helm itself can look anything up. Other tools run a hook at once, or for a removal that leaves the guards. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
---
# Tells every guard to unload, and fails the uninstall unless each says that it has.
apiVersion: batch/v1
kind: Job
metadata:
  name: readguard-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ add .Values.uninstallHook.timeoutSeconds 120 }}
  template:
    metadata:
      labels:
        {{- include "readguard.labels" . | nindent 8 }}
        app.kubernetes.io/component: uninstall
    spec:
      serviceAccountName: readguard-uninstall
      restartPolicy: Never
      {{- pick .Values.uninstallHook "nodeSelector" "tolerations" | toYaml | nindent 6 }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: uninstall
          image: {{ include "readguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - uninstall-hook
            - --timeout={{ .Values.uninstallHook.timeoutSeconds }}s
            - --selector={{ include "readguard.guardSelector" . | replace ": " "=" | replace "\n" "," }}
          env:
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            {{- if not (include "readguard.openshift" .) }}
            runAsUser: 65534
            {{- end }}
            seccompProfile: { type: RuntimeDefault }
{{- end }}
{{- end }}
