# The uninstall hook sets `unload` here. A pause is a ConfigMap of its own, `readguard-pause`, which
# is no part of the release, so that no upgrade can lift it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: readguard-control
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "readguard.labels" . | nindent 4 }}
  annotations:
    helm.toolkit.fluxcd.io/driftDetection: disabled
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
