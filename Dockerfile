# The oldest Debian that the package supports, since these programs go into the package too.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bins

FROM scratch AS binaries
COPY --from=build /src/target/release/leveret /src/target/release/leveretctl /src/target/release/leveret-perf /

FROM debian:trixie-slim
RUN --mount=type=bind,source=packaging/image,target=/mnt/image \
    --mount=type=bind,from=binaries,target=/mnt/binaries \
    /mnt/image/install /mnt/binaries

LABEL org.opencontainers.image.title="Leveret" \
      org.opencontainers.image.description="An AMQP, MQTT and STOMP message broker that works with RabbitMQ's clients and settings"

# scripts/check-packages reads the instructions from here on, so keep each on one line.
ENV LEVERET_RABBITMQ_ROOT=/ HOME=/var/lib/rabbitmq LANG=C.UTF-8
# Numbers, since Kubernetes cannot tell from a name that the user is not root.
USER 999:999
VOLUME /var/lib/rabbitmq
EXPOSE 1883 5671 5672 8883 15671 15672 15674 15675 15692 25672 61613 61614
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s --retries=6 CMD ["rabbitmq-diagnostics", "-q", "check_running"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["rabbitmq-server"]
