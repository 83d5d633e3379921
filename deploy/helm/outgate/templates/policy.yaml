{{- $policy := mergeOverwrite (deepCopy .Values.policy) (include "outgate.settings" . | fromYaml) }}
{{- if .Values.console.enabled }}
{{- $_ := set $policy.console "tokens" .Values.console.tokens }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
data:
  # Helm reads every number as a float, and only its JSON writes a large one whole.
  policy.yaml: {{ toPrettyJson $policy | quote }}
  outgate-registries.json: {{ dict "version" 1 "registries" .Values.registries | toJson | quote }}
  {{- range $name, $text := .Values.files }}
  {{ $name | quote }}: {{ $text | quote }}
  {{- end }}
