{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: readguard
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "readguard.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: readguard
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: metrics }]
      {{- with .metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        {{- range .apiServerPorts | default (list 443 6443) }}
        - { port: {{ . }} }
        {{- end }}
        {{- /* On some platforms, the API server's address is a name. */}}
        - { port: 53, protocol: UDP }
        - { port: 53 }
{{- end }}
{{- end }}
