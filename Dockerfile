ARG RUST_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --workspace && strip target/release/unstale

# The consistency test of docker-compose.yml.
FROM ${RUNTIME_IMAGE} AS test
COPY --from=build /src/target/release/xtask /usr/local/bin/
ENTRYPOINT ["xtask", "consistency"]

FROM ${RUNTIME_IMAGE} AS daemon
COPY --from=build /usr/lib/*-linux-gnu/libssl.so.3 /usr/lib/*-linux-gnu/libcrypto.so.3 /usr/lib/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# Kafka's client leaves the authorities to OpenSSL, which looks for them here.
RUN mkdir -p /usr/lib/ssl \
 && ln -sf /etc/ssl/certs /usr/lib/ssl/ \
 && ln -sf /etc/ssl/certs/ca-certificates.crt /usr/lib/ssl/cert.pem \
 && test -s /usr/lib/ssl/cert.pem
COPY --from=build /src/target/release/unstale /usr/local/bin/
USER 65534:65534
# Mount config.toml here.
WORKDIR /etc/unstale
ENV UNSTALE_HTTP__LISTEN=0.0.0.0:9464
EXPOSE 9464
ENTRYPOINT ["unstale"]
CMD ["run"]
