# A sandbox that the chart's NetworkPolicy fences. The job starts only if the gate finds the fence in force.
# Change the images, the command, --allowed, and 10.96.0.88 to the chart's service.clusterIP. See docs/guides/kubernetes.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandbox, namespace: sandboxes}
automountServiceAccountToken: false
---
apiVersion: batch/v1
kind: Job
metadata: {name: fenced, namespace: sandboxes}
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
        - name: gate
          image: registry.example.com/outgate:0.1.0
          args:
            - run
            - join
            - --url=http://10.96.0.88:8889
            - --allowed=github.com
            # The API server answers every pod that is not fenced.
            - --target=$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)
            # The gate itself tries the node, and the public address of --allowed.
            # For each other range in which you have a server, name it in a --target instead.
            - --accept-unproven=public-v6,shared,link-local,metadata,private-v6,broadcast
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
