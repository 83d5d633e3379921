# The policy of outgate.service. It allows nothing until you add rules: see /usr/share/doc/outgate/docs/README.md.
# Check it with `outgate check --config /etc/outgate/policy.yaml`, and apply it with `systemctl reload outgate`.
version: 1
# outgate.socket names the same address.
listen: 127.0.0.1:8888
environments:
  default:
    # presets: [developer]
    allow: []
