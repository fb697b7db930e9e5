ARG BASE
FROM ${BASE}
COPY bin /usr/local/bin
COPY lib /usr/local/lib

# Containers reach no registry here, so the crates come along, compiled once for each Cargo.lock.
# The test needs no speed, and optimising would take most of its time.
ENV CARGO_HOME=/cargo CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
    CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
COPY vendor /vendor
COPY Cargo.toml Cargo.lock /src/
COPY client /src/client
COPY xtask /src/xtask
WORKDIR /src
RUN mkdir /cargo src client/src xtask/src \
 && printf '[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "/vendor"\n' >/cargo/config.toml \
 && touch src/lib.rs client/src/lib.rs xtask/src/lib.rs \
 && cargo build --locked --release --workspace \
 && cargo clean --locked --release -p unstale -p unstale-client -p xtask \
 && rm -r src client xtask
