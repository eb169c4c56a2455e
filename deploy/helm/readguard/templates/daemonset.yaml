apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: readguard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "readguard.guardSelector" . | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate:
      maxUnavailable: {{ include "readguard.maxUnavailable" . }}
    {{- end }}
  # A guard that fails soon after its start stops a rollout too.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        {{- $selector := include "readguard.guardSelector" . | fromYaml }}
        {{- merge $selector (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := .Values.podAnnotations | default dict | deepCopy }}
      {{- if eq .Values.privileged false }}
      {{- /* The runtime's profile forbids writing under /sys/fs/bpf. Before 1.30, no field says this. */}}
      {{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/readguard" "unconfined" }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: readguard
      hostPID: true
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- include "readguard.affinity" . | nindent 8 }}
      containers:
        - name: readguard
          image: {{ include "readguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --kubernetes
            - --persist
            - --stay-up
            - --output=json
            - {{ printf "--metrics=%s:%v" .Values.listenAddress .Values.port | quote }}
            {{- if eq .Values.mode "audit" }}
            - --audit
            {{- end }}
            {{- with .Values.holdUnknown }}
            - --hold-unknown={{ . }}
            {{- end }}
            {{- with .Values.startupTaint }}
            - --remove-taint={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
            {{- if .Values.uninstallHook.enabled }}
            - { name: READGUARD_UNLOAD_WITH, value: readguard }
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: {{ .Values.port }} }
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
            httpGet: { path: {{ ternary "/readyz" "/healthz" .Values.readiness.requireEnforcement }}, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- if ne .Values.privileged false }}
            privileged: true
            {{- else }}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_ADMIN, SYS_CHROOT, SYS_NICE, SYS_PTRACE, SYS_RESOURCE, DAC_READ_SEARCH]
            seccompProfile: { type: RuntimeDefault }
            seLinuxOptions: { type: spc_t }
            {{- end }}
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
