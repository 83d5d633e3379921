{{- define "outgate.name" -}}
{{ if contains "outgate" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-outgate{{ end }}
{{- end }}

{{- define "outgate.selector" -}}
app.kubernetes.io/name: outgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "outgate.labels" -}}
{{ include "outgate.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* The keys that the chart sets in the policy. */}}
{{- define "outgate.settings" -}}
{{- $url := required "set store.url to your PostgreSQL, as postgres://outgate@HOST/outgate" .Values.store.url }}
{{- if .Values.store.caSecret }}
{{- $url = printf "%s%ssslrootcert=/etc/outgate-store-ca/ca.crt" $url (ternary "&" "?" (contains "?" $url)) }}
{{- end }}
{{- if .Values.store.clientCertSecret }}
{{- $url = printf "%s%ssslcert=/etc/outgate-store-client/tls.crt&sslkey=/etc/outgate-store-client/tls.key" $url (ternary "&" "?" (contains "?" $url)) }}
{{- end }}
{{- $address := .Values.listenAddress | default (ternary "::" "0.0.0.0" (contains ":" .Values.service.clusterIP)) | trimAll "[]" }}
{{- $address = ternary (printf "[%s]" $address) $address (contains ":" $address) }}
version: 1
listen: "{{ $address }}:8888"
metrics: "{{ $address }}:9090"
control: /tmp/control.sock
kubernetes: {listen: "{{ $address }}:8889"}
timeouts: {drain: {{ .Values.drainSeconds }}s}
{{- with .Values.service.clusterIP }}
advertise: {{ printf (ternary "[%s]:8888" "%s:8888" (contains ":" .)) . | quote }}
{{- end }}
store:
  url: {{ $url | quote }}
  {{- if .Values.store.passwordSecret }}
  password: {file: /etc/outgate-store/password}
  {{- end }}
{{- if .Values.signingKeySecret }}
log: {key: /etc/outgate-key/signing.key}
{{- end }}
{{- if .Values.console.enabled }}
console:
  listen: "{{ $address }}:8890"
  {{- if .Values.console.front }}
  tls: front
  {{- else }}
  {{- $_ := required "set console.tlsSecret, or console.front" .Values.console.tlsSecret }}
  tls: {cert: /etc/outgate-console/tls.crt, key: /etc/outgate-console/tls.key}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Each Secret's name, by the folder that it is mounted on. */}}
{{- define "outgate.secrets" -}}
/etc/outgate-store: {{ .Values.store.passwordSecret | quote }}
/etc/outgate-store-ca: {{ .Values.store.caSecret | quote }}
/etc/outgate-store-client: {{ .Values.store.clientCertSecret | quote }}
/etc/outgate-key: {{ .Values.signingKeySecret | quote }}
/etc/outgate-console: {{ .Values.console.tlsSecret | quote }}
{{- range .Values.secrets }}
/etc/outgate-secrets/{{ . }}: {{ . | quote }}
{{- end }}
{{- end }}
