# See docs/guides/kubernetes.md.

image:
  # Build it from the Containerfile, and push it to a registry of yours.
  name: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3

# The default is "::" if service.clusterIP is an IPv6 address, and otherwise 0.0.0.0.
listenAddress: ""

store:
  # Such as postgres://outgate@db.example.com/outgate
  url: ""
  # A Secret with the key `password`.
  passwordSecret: ""
  # A Secret with the key `ca.crt`, if the system's roots do not verify the server.
  caSecret: ""
  # A Secret of type kubernetes.io/tls, if the server asks for a client certificate.
  clientCertSecret: ""

# A Secret with the key `signing.key`, from `outgate keygen`. Without one, the log is not signed.
signingKeySecret: ""

# The policy file. The chart adds the listeners, the store and the keys, and a change needs no restart.
policy:
  environments:
    sandbox:
      # Only runs are served, so a pod gains nothing by dropping its token.
      clients: []
      kubernetes: {service_accounts: [sandboxes/sandbox]}
      # Helm merges your values into these, so nothing is allowed here.
      allow: []

# Files beside the policy, such as allow-lists, by name.
files: {}

# What the presets npm, pypi, cargo and apt stand for: the list `registries` that `outgate registries --json` prints.
registries: []

# Secrets that are mounted at /etc/outgate-secrets/NAME, for the policy's credentials and `tls.ca`.
secrets: []

sandboxes:
  # They must exist. outgate may list the pods there, and the chart fences those that match the selector.
  namespaces: [sandboxes]
  podSelector: {}

networkPolicy:
  enabled: true

service:
  # Sandboxes have no DNS, so their Jobs name this address. Choose a free one in the cluster's service range.
  clusterIP: ""
  annotations: {}

console:
  enabled: false
  # A Secret of type kubernetes.io/tls. Or set `front`, if an ingress of yours ends TLS.
  tlsSecret: ""
  front: false
  # The lines that `outgate token` prints.
  tokens: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

# How long open streams may go on when a replica is replaced.
drainSeconds: 300

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
dnsPolicy: ClusterFirst
nodeSelector: {}
tolerations: []
podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
# Set the three ids to null where the cluster assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# These four are Kubernetes' own lists. All but `volumes` are for outgate's container.
env: []
envFrom: []
volumes: []
volumeMounts: []
# Containers that run beside outgate, such as a database's authenticating proxy. They start before it.
sidecars: []
