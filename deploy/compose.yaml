# outgate on two networks, and sandboxes on the internal one alone. See docs/guides/deploy.md.
#
#   docker compose up -d outgate
#   docker compose run --rm probe
#   docker compose run --rm sandbox COMMAND

# The probe runs with the sandbox's settings, so that it proves the same boundary. Add yours here.
x-sandbox: &sandbox
  networks: [inside]
  # Otherwise the engine may pass look-ups on to the host's resolver.
  dns: ["${OUTGATE_NET:-10.89.77}.2"]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  # Even on an IPv4 network, the host answers at its bridge's IPv6 link-local address.
  sysctls: [net.ipv6.conf.all.disable_ipv6=1]
  environment:
    http_proxy: &proxy http://${OUTGATE_NET:-10.89.77}.2:8888
    https_proxy: *proxy
    HTTP_PROXY: *proxy
    HTTPS_PROXY: *proxy

services:
  outgate:
    image: localhost/outgate
    build: {context: .., dockerfile: Containerfile}
    command:
      - serve
      - --config=/etc/outgate/policy.yaml
      - --listen=${OUTGATE_NET:-10.89.77}.2:8888
      - --transparent=${OUTGATE_NET:-10.89.77}.2
    restart: unless-stopped
    # Longer than the drain, so that outgate can end its log.
    stop_grace_period: 1m
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    sysctls: [net.ipv4.ip_forward=0, net.ipv4.ip_unprivileged_port_start=0]
    volumes:
      # The folder, since a mounted file keeps its old text when an editor replaces it.
      - ${POLICY_DIR:-.}:/etc/outgate:ro,z
      - data:/var/lib/outgate
    networks:
      outside: {}
      inside: {ipv4_address: "${OUTGATE_NET:-10.89.77}.2"}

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
    # Docker would give the host the gateway's address, and so put the host's services in reach.
    driver_opts: {com.docker.network.bridge.inhibit_ipv4: "true"}
    ipam: &addresses
      # Sandboxes get addresses from the upper half, so that none can take outgate's.
      config: [{subnet: "${OUTGATE_NET:-10.89.77}.0/24", ip_range: "${OUTGATE_NET:-10.89.77}.128/25"}]
  # Podman refuses that option, and gives the host no address on a network without DNS. Only podman-compose
  # expands a variable in a key, so only it takes this entry in place of the one above.
  ${OUTGATE_UNSET:-inside}:
    internal: true
    x-podman.disable_dns: true
    ipam: *addresses

volumes:
  data: {}
