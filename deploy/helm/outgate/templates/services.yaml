# The one address that sandboxes reach. It has no port that they should not.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "outgate.name" . }}
  annotations: {{ toJson .Values.service.annotations }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  # What a strict host has issued to a sandbox is known only to the replica that passed it on.
  sessionAffinity: ClientIP
  selector: {{- include "outgate.selector" . | nindent 4 }}
  ports:
    - {name: proxy, port: 8888}
    - {name: join, port: 8889}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "outgate.name" . }}-operators
  labels:
    {{- include "outgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: operators
spec:
  selector: {{- include "outgate.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090}
    {{- if .Values.console.enabled }}
    - {name: console, port: 8890}
    {{- end }}
