{{/* Objects have fixed names, because a cluster has room for one release: a node runs one guard. */}}

{{- define "readguard.labels" -}}
app.kubernetes.io/name: readguard
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "readguard.guardSelector" -}}
app.kubernetes.io/name: readguard
app.kubernetes.io/component: guard
{{- end }}

{{- define "readguard.image" -}}
{{- $repository := required "set image.repository: build an image, and push it where your nodes can pull it (docs/start/kubernetes.md)" .Values.image.repository }}
{{- if regexMatch "[:@][^/]*$" $repository }}
{{- fail "image.repository must not hold a tag or a digest: put that in image.tag or image.digest" }}
{{- end }}
{{- if .Values.image.digest }}
{{- printf "%s@%s" $repository .Values.image.digest }}
{{- else }}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{/* A node needs to match only one selector term, so `skipNodes` is added to each of the user's. */}}
{{- define "readguard.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- $skipped := list }}
{{- /* `--reuse-values` leaves out a value that the installed release lacked. */}}
{{- $virtual := dict "eks.amazonaws.com/compute-type" (list "fargate") "type" (list "virtual-kubelet") }}
{{- range $label, $values := ternary .Values.skipNodes $virtual (hasKey .Values "skipNodes") }}
{{- if $values }}
{{- $skipped = append $skipped (dict "key" $label "operator" "NotIn" "values" $values) }}
{{- end }}
{{- end }}
{{- if $skipped }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $terms := (get $nodes $required | default dict).nodeSelectorTerms | default (list dict) }}
{{- range $term := $terms }}
{{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $skipped) }}
{{- end }}
{{- $_ := set $affinity "nodeAffinity" (set $nodes $required (dict "nodeSelectorTerms" $terms)) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* A guard that is not Ready now may never be, so it must not count against `maxUnavailable`. */}}
{{- define "readguard.maxUnavailable" -}}
{{- $asked := (.Values.updateStrategy.rollingUpdate | default dict).maxUnavailable | default "auto" }}
{{- $current := lookup "apps/v1" "DaemonSet" .Release.Namespace "readguard" }}
{{- $status := $current.status | default dict }}
{{- if ne (toString $asked) "auto" }}
{{- $asked }}
{{- else if lt (int $status.updatedNumberScheduled) (int $status.desiredNumberScheduled) }}
{{- /* The last rollout has stalled, and its own failures must not widen the next. */}}
{{- dig "spec" "updateStrategy" "rollingUpdate" "maxUnavailable" "10%" $current }}
{{- else if $status.numberUnavailable }}
{{- add $status.numberUnavailable (max 1 (div $status.desiredNumberScheduled 10)) }}
{{- else }}
{{- "10%" }}
{{- end }}
{{- end }}

{{- define "readguard.openshift" -}}
{{- if or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}
