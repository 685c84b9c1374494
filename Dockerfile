FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

FROM debian:bookworm-slim
# The user has the id of the one in Kafka's image, and may also write where that keeps its data.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 chiplog \
    && install -d -o chiplog -g chiplog /var/lib/chiplog /var/lib/kafka/data /etc/confluent/docker
COPY --from=build /built/bin/chiplog /usr/local/bin/chiplog
COPY packaging/container.properties /etc/chiplog/server.properties
COPY packaging/image/entrypoint /usr/local/bin/chiplog-entrypoint
# The Kafka modules of Testcontainers call these, and edit the last two.
COPY packaging/image/run /etc/kafka/docker/run
COPY packaging/image/run /etc/confluent/docker/run
COPY packaging/image/run /etc/confluent/docker/launch
COPY packaging/image/bash-config /etc/confluent/docker/bash-config
COPY --chown=1000:1000 packaging/image/configure /etc/confluent/docker/configure
COPY --chown=1000:1000 packaging/image/configure /etc/confluent/docker/ensure
ENV CHIPLOG_CONFIG=/etc/chiplog/server.properties
# The start looks below this for what is mounted where other Kafka images expect it.
ENV CHIPLOG_IMAGE_ROOT=/
USER 1000:1000
WORKDIR /var/lib/chiplog
VOLUME /var/lib/chiplog
EXPOSE 9092 9080
HEALTHCHECK --interval=5s --start-period=1m CMD ["curl", "--fail", "--silent", "--show-error", "http://127.0.0.1:9080/readyz"]
ENTRYPOINT ["chiplog-entrypoint"]
CMD ["serve"]
