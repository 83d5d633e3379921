# The policy of compose.yaml and run-job. Change the rules, and keep the addresses and paths.
version: 1
listen: 10.89.77.2:8888
control: /var/lib/outgate/control.sock
log: {dir: /var/lib/outgate/log}
# Sandboxes are handed this CA's certificate, so the presets allow only downloads.
tls: {ca: /var/lib/outgate/ca}
environments:
  sandbox:
    # Every subnet that OUTGATE_NET may name. outgate listens only on its own.
    clients: [10.89.64.0/18]
    presets: [developer]
