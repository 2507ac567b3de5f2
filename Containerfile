# podman build --tag macp .    or    docker build --file Containerfile --tag macp .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package macp-runtime --bin macp

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/macp /usr/local/bin/macp
# With SQLite, mount a volume here. With PostgreSQL and its keys mounted, the server writes no file.
RUN install --directory --owner 65532 --group 65532 --mode 700 /var/lib/macp
ENV MACP_DATA_DIR=/var/lib/macp MACP_BIND_ADDR=0.0.0.0:50051 MACP_HTTP_BIND_ADDR=0.0.0.0:8080
USER 65532:65532
EXPOSE 50051 8080
ENTRYPOINT ["/usr/local/bin/macp"]
CMD ["serve"]
