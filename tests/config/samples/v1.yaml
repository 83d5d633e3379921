# Every key of version 1. Later releases must load this file with the same meaning, so never edit it:
# add a new sample beside it.
version: 1
listen: [10.89.77.2:8888, '[fd00:77::2]:8888']
advertise: proxy.corp.example:8888
metrics: 127.0.0.1:9090
control: /run/outgate/control.sock
log: {dir: /var/log/outgate, stdout: true, key: /etc/outgate/signing.key, sync: true, segment: 64MiB}
dns:
  servers: [1.1.1.1, '127.0.0.1:5353', 'tls://1.1.1.1#one.one.one.one', 'https://1.1.1.1#one.one.one.one']
  hosts: {mirror.corp.example: [10.20.0.7]}
  timeout: 2s
tls: {trust: [/etc/outgate/corp-root.pem], ca: /var/lib/outgate/ca}
timeouts: {head: 20s, connect: 5s, drain: 1m}
block: [198.41.0.4/32]
environments:
  analysis:
    clients: [10.89.77.0/24]
    listen: 10.89.77.2:8889
    mode: enforce
    presets: [anthropic]
    allowlists: [v1.txt]
    allow:
      - '^api\.osv\.dev$'
      - {host: git.corp.example, ports: [22], raw: true}
    deny: [gist.githubusercontent.com]
    ports: [443, 8443]
    exceptions:
      - {host: mirror.corp.example, addresses: [10.20.0.0/24], ports: [443],
         owner: platform-team, reason: internal mirror, expires: 2127-01-31}
    limits:
      connections: 64
      requests_per_second: 100
      idle: 10m
      log: 100MB
      upload: 50MiB
      upload_per_host: {github.com: 256KiB}
      download: 10GiB
    inspect:
      - host: api.anthropic.com
        requests: ['POST /v1/messages', 'GET /v1/models/**']
        credential: {header: x-api-key, value: '{secret}', from: {env: ANTHROPIC_API_KEY},
                     variable: ANTHROPIC_API_KEY, stand_in: not-the-key}
      - host: github.com
        git: {fetch: ['acme/*'], push: [acme/app], protect: [main, 'release/*'], lfs: false}
        credential: {basic: x-access-token, from: {command: [/usr/local/bin/mint, --app, '7']}, timeout: 3s}
      - host: registry.example.com
        ports: [8443]
        profile: npm
        base: /repository/js
        credential: {from: {file: /etc/outgate/registry.token}}
  learning:
    clients: []
    mode: report
