# From the repository's root:  docker build -f deploy/Dockerfile -t localhost/readguard:0.2.0 .
# `cargo xtask image` writes an image with the same contents, and needs no engine.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps the static linking away from build scripts and macros.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    target=$(rustc --print host-tuple) && \
    RUSTFLAGS=-Ctarget-feature=+crt-static \
    cargo build --release --locked --bin readguard --target "$target" && \
    cp "target/$target/release/readguard" /readguard

FROM scratch
LABEL org.opencontainers.image.title="readguard" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /readguard /usr/bin/readguard
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/readguard"]
CMD ["--help"]
