# From the repository's root: docker build -f docker/Dockerfile -t ottla .
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $BUILD_IMAGE AS build
WORKDIR /ottla
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY src src
RUN --mount=type=cache,target=/ottla/target cargo build --locked --release && cp target/release/ottla /ottla/

FROM $BASE_IMAGE
COPY docker/bin/ /usr/bin/
# The user, the paths and the names are those that files for other Kafka images expect. Bitnami's users are in group 0.
RUN apt-get update && apt-get install -y --no-install-recommends netcat-openbsd && rm -r /var/lib/apt/lists/* \
    && useradd --uid 1000 --gid 0 --no-create-home ottla \
    && install -d -o 1000 -g 0 -m 775 /var/lib/kafka /var/lib/kafka/data /bitnami /bitnami/kafka \
    && mkdir -p /opt/kafka /opt/bitnami/kafka /etc/kafka/docker \
    && ln -s /usr/bin /opt/kafka/bin && ln -s /usr/bin /opt/bitnami/kafka/bin \
    && ln -s /usr/bin/ottla-run /etc/kafka/docker/run \
    && ln -s kafka-topics /usr/bin/kafka-topics.sh && ln -s kafka-broker-api-versions /usr/bin/kafka-broker-api-versions.sh
COPY --from=build /ottla/ottla /usr/bin/
USER 1000:0
VOLUME /var/lib/kafka/data
EXPOSE 9092 9644
HEALTHCHECK --interval=800ms --timeout=3s --retries=30 CMD ["ottla", "health"]
# No entry point: Testcontainers replaces the command with a script of its own.
CMD ["/etc/kafka/docker/run"]
