# One broker: localhost:9092 from the host, kafka:9092 from other containers. The console is at http://localhost:9644.
services:
  kafka:
    image: ottla
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      KAFKA_PUBLISHED_PORT: ${KAFKA_PUBLISHED_PORT:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PUBLISHED_PORT:-9092}:9092
      - 127.0.0.1:9644:9644
    volumes:
      - data:/var/lib/kafka/data
volumes:
  data:
