# outgate on two networks, and a sandbox on the internal one alone. See docs/guides/deploy.md.
#
#   docker compose up -d outgate
#   docker compose run --rm probe
#   docker compose run --rm sandbox COMMAND

# The probe runs with the sandbox's settings, so that it proves the same boundary. Add yours here.
x-sandbox: &sandbox
  networks: [inside]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  # Even on an IPv4 network, the host answers at its bridge's IPv6 link-local address.
  sysctls: [net.ipv6.conf.all.disable_ipv6=1]
  environment:
    http_proxy: http://10.89.77.2:8888
    https_proxy: http://10.89.77.2:8888
    HTTP_PROXY: http://10.89.77.2:8888
    HTTPS_PROXY: http://10.89.77.2:8888

services:
  outgate:
    image: localhost/outgate
    build: {context: .., dockerfile: Containerfile}
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    sysctls: [net.ipv4.ip_forward=0]
    volumes:
      - ./policy.yaml:/etc/outgate/policy.yaml:ro,z
      - data:/var/lib/outgate
    networks:
      outside: {}
      inside: {ipv4_address: 10.89.77.2}

  probe:
    <<: *sandbox
    image: localhost/outgate
    command: [probe, --allowed, "${ALLOWED_HOST:-github.com}"]

  sandbox:
    <<: *sandbox
    image: ${SANDBOX_IMAGE:-docker.io/library/debian:stable-slim}

networks:
  outside: {}
  inside:
    internal: true
    x-podman.disable_dns: true
    ipam:
      # Sandboxes get addresses from the upper half, so that none can take outgate's.
      config: [{subnet: 10.89.77.0/24, ip_range: 10.89.77.128/25}]

volumes:
  data: {}
