# outgate on two networks, and sandboxes behind a fence on the internal one. See docs/guides/deploy.md.
#
#   docker compose up -d outgate
#   docker compose run --rm probe
#   docker compose run --rm sandbox COMMAND
#
# For npm, pip, cargo and apt, write `outgate registries --json` to a file beside the policy, and name it in REGISTRIES.
# For an image whose apt has other mirrors, run ./allow-apt once before.

# The probe runs with the sandbox's settings, so that it proves the same boundary. Add yours here.
x-sandbox: &sandbox
  network_mode: service:fence
  depends_on:
    fence: {condition: service_healthy}
  # Root keeps the rest of the engine's defaults, which package managers need. Adding those back after dropping all would
  # give them to every user on Podman.
  cap_drop: [AUDIT_WRITE, MKNOD, NET_RAW, SETFCAP, SETPCAP, SYS_CHROOT]
  security_opt: [no-new-privileges]
  environment:
    http_proxy: &proxy http://${OUTGATE_NET:-10.89.77}.2:8888
    https_proxy: *proxy
    HTTP_PROXY: *proxy
    HTTPS_PROXY: *proxy
    # The bundle has outgate's CA, the policy's `tls.trust`, and the roots of outgate's image.
    SSL_CERT_FILE: &roots /run/outgate-trust/ca-bundle.pem
    CURL_CA_BUNDLE: *roots
    GIT_SSL_CAINFO: *roots
    REQUESTS_CA_BUNDLE: *roots
    PIP_CERT: *roots
    NODE_EXTRA_CA_CERTS: *roots
    npm_config_cafile: *roots
    CARGO_HTTP_CAINFO: *roots
    AWS_CA_BUNDLE: *roots
    CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE: *roots
    DENO_CERT: *roots
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: *roots
    HEX_CACERTS_PATH: *roots
    HTTPLIB2_CA_CERTS: *roots
    PERL_LWP_SSL_CA_FILE: *roots
    APT_CONFIG: /run/outgate-trust/apt.conf
    JAVA_TOOL_OPTIONS: -Djavax.net.ssl.trustStore=/run/outgate-trust/cacerts
  volumes:
    - trust:/run/outgate-trust:ro,z

services:
  outgate:
    image: localhost/outgate
    build: {context: .., dockerfile: Containerfile}
    command:
      - serve
      - --config=/etc/outgate/policy.yaml
      - --listen=${OUTGATE_NET:-10.89.77}.2:8888
      - --transparent=${OUTGATE_NET:-10.89.77}.2
      - --trust-dir=/run/outgate-trust
    environment:
      OUTGATE_REGISTRIES: ${REGISTRIES:+/etc/outgate/}${REGISTRIES:-}
    restart: unless-stopped
    # podman-compose does not wait for the fence's health, so the fence is raised long before a sandbox.
    depends_on: [fence]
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
      - trust:/run/outgate-trust:z
    networks:
      outside: {}
      inside: {ipv4_address: "${OUTGATE_NET:-10.89.77}.2"}

  # It holds the network namespace that sandboxes join. That can send to outgate alone, and they cannot change it.
  fence:
    image: localhost/outgate
    command: [fence, --hold, --dns, "${OUTGATE_NET:-10.89.77}.2", "${OUTGATE_NET:-10.89.77}.2"]
    healthcheck:
      # Raising the fence again changes nothing, and succeeds only once it stands.
      test: [CMD, /outgate, fence, --dns, "${OUTGATE_NET:-10.89.77}.2", "${OUTGATE_NET:-10.89.77}.2"]
      interval: 2s
    restart: unless-stopped
    user: "0"
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: [no-new-privileges]
    networks: [inside]
    # Otherwise the engine may pass look-ups on to the host's resolver.
    dns: ["${OUTGATE_NET:-10.89.77}.2"]
    sysctls: [net.ipv6.conf.all.disable_ipv6=1]

  probe:
    <<: *sandbox
    image: localhost/outgate
    # Only root would show the capabilities that a sandbox can have.
    user: "0"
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
      # The fence gets its address from the upper half, so that it cannot take outgate's.
      config: [{subnet: "${OUTGATE_NET:-10.89.77}.0/24", ip_range: "${OUTGATE_NET:-10.89.77}.128/25"}]
  # Podman refuses that option, and gives the host no address on a network without DNS. Only podman-compose
  # expands a variable in a key, so only it takes this entry in place of the one above.
  ${OUTGATE_UNSET:-inside}:
    internal: true
    x-podman.disable_dns: true
    ipam: *addresses

volumes:
  data: {}
  # Sandboxes mount this one, and never `data`, which holds the CA's key. A tmpfs can be given to outgate's user.
  trust:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=65532,gid=65532,mode=755"}
