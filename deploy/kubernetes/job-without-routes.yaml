# A sandbox for a cluster that enforces no NetworkPolicy: it can send to outgate's Service alone.
# Change the images, the command, --allowed, and 10.96.0.88 to the chart's service.clusterIP. See docs/guides/kubernetes.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandbox, namespace: sandboxes}
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata: {name: routeless, namespace: sandboxes}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: sandbox
      enableServiceLinks: false
      # A name server would carry any name out.
      dnsPolicy: None
      dnsConfig: {nameservers: [127.0.0.1]}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The only container with a privilege. It has ended before the job starts.
        - name: fence
          image: registry.example.com/outgate:0.1.0
          args: [fence, 10.96.0.88]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
        - name: gate
          image: registry.example.com/outgate:0.1.0
          args:
            - run
            - join
            - --url=http://10.96.0.88:8889
            - --allowed=github.com
            # The API server answers every pod that is not fenced.
            - --target=$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: identity, mountPath: /var/run/secrets/outgate}
            - {name: run, mountPath: /run/outgate}
      containers:
        - name: job
          image: registry.example.com/job:1
          command: [sh, -ec, ". /run/outgate/env; git ls-remote https://github.com/git/git HEAD"]
          securityContext: *unprivileged
          # It never gets the pod's identity.
          volumeMounts:
            - {name: run, mountPath: /run/outgate, readOnly: true}
      volumes:
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {audience: outgate, expirationSeconds: 600, path: token}
        - {name: run, emptyDir: {medium: Memory}}
