{{- if .Values.networkPolicy.enabled }}
{{- if has .Release.Namespace .Values.sandboxes.namespaces }}
{{- fail "install outgate in a namespace that is not one of sandboxes.namespaces" }}
{{- end }}
{{- range .Values.sandboxes.namespaces }}
---
# Nothing comes in, and nothing goes out but to outgate. That leaves no cluster DNS, which would forward any name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "outgate.name" $ }}-sandboxes
  namespace: {{ . | quote }}
  labels: {{- include "outgate.labels" $ | nindent 4 }}
spec:
  podSelector: {{ toJson $.Values.sandboxes.podSelector }}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "outgate.selector" $ | nindent 14 }}
      ports: [{port: 8888}, {port: 8889}]
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "outgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $operator, $ports := dict "In" (list 8888 8889) "NotIn" (list 8890 9090) }}
    - from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: {{ $operator }}, values: {{ toJson $.Values.sandboxes.namespaces }}}
      ports:
        {{- range $ports }}
        - port: {{ . }}
        {{- end }}
    {{- end }}
{{- end }}
