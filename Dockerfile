FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin hookgate \
    && strip -o /hookgate target/release/hookgate

FROM debian:12.11-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/hookgate hookgate
COPY --from=build /hookgate /usr/local/bin/hookgate
USER 10001
# The edge keeps its spool here.
WORKDIR /var/lib/hookgate
ENV HOOKGATE_CONFIG=/etc/hookgate/hookgate.toml
EXPOSE 8080 9464 9465
ENTRYPOINT ["hookgate"]
CMD ["--help"]
