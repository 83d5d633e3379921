{{- $labels := merge (include "outgate.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{ toJson $labels }}
spec:
  # The rules and the dashboard know outgate as the job `outgate`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "outgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: operators
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{ toJson $labels }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outgate.name" . }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  outgate.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
