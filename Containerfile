# outgate as one static binary with trust roots, and nothing else. See docs/guides/deploy.md.
#
#   podman build -t outgate .
#
# The builder needs Rust, a C compiler, a static glibc and Debian's path for the trust roots.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps the flag away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
    && RUSTFLAGS='-C target-feature=+crt-static' CARGO_PROFILE_RELEASE_STRIP=true \
       cargo build --release --locked --target "$target" \
    && install -D "target/$target/release/outgate" /out/outgate \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt \
    && mkdir /empty

FROM scratch
COPY --from=build /out /
# A new volume takes the owner of the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /empty /var/lib/outgate
USER 65532:65532
EXPOSE 8888
ENTRYPOINT ["/outgate"]
CMD ["serve", "--config", "/etc/outgate/policy.yaml"]
