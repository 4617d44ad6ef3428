# Untested: it has not been built by the project's checks.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --features kafka --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
RUN useradd --system reprise && install -d -o reprise -m 700 /data /files
COPY --from=build /usr/local/bin/reprise /usr/local/bin/
USER reprise
# BACKUP, COPY and queries of files use the second.
VOLUME /data /files
EXPOSE 5433
ENTRYPOINT ["reprise"]
# It starts only with REPRISE_PASSWORD set, as this address is not loopback.
CMD ["serve", "--data", "/data", "--import-dir", "/files", "--listen", "0.0.0.0:5433"]
