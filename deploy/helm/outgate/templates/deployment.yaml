{{- $secrets := include "outgate.secrets" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "outgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "outgate.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      annotations:
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name | quote }}: {{ toString $value | quote }}
        {{- end }}
        # A reload cannot change these keys, so a change to them replaces the pods.
        checksum/settings: {{ print (include "outgate.settings" .) (pick .Values.policy "log" "store" "kubernetes" "control" "transparent" "metrics" | toJson) | sha256sum }}
    spec:
      serviceAccountName: {{ include "outgate.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outgate.selector" . | nindent 14 }}
      securityContext: {{ required "podSecurityContext is missing; set only its three ids to null, and upgrade with --reset-then-reuse-values" .Values.podSecurityContext | toJson }}
      {{- with .Values.sidecars }}
      # As init containers that keep running, they start before outgate and end after it.
      initContainers:
        {{- range . }}
        - {{ merge (dict "restartPolicy" "Always") . | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: outgate
          image: {{ required "set image.name to the image that you built from the Containerfile" .Values.image.name | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/outgate/policy.yaml, --registries, /etc/outgate/outgate-registries.json, --watch]
          env: {{ toJson .Values.env }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: proxy, containerPort: 8888}
            - {name: join, containerPort: 8889}
            - {name: console, containerPort: 8890}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 2
          # It passes while the store is away, since a restart would not bring the store back.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Nodes go on sending new connections for a moment after a pod has begun to end.
            preStop: {sleep: {seconds: 5}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: policy, mountPath: /etc/outgate, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
            {{- range $folder, $name := $secrets }}
            {{- if $name }}
            - {name: secret-{{ sha256sum $folder | trunc 8 }}, mountPath: {{ $folder | quote }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: policy, configMap: {name: {{ include "outgate.name" . }}}}
        - {name: scratch, emptyDir: {}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
        {{- range $folder, $name := $secrets }}
        {{- if $name }}
        - {name: secret-{{ sha256sum $folder | trunc 8 }}, secret: {secretName: {{ $name | quote }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "outgate.name" . }}
  labels: {{- include "outgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outgate.selector" . | nindent 6 }}
