# Three brokers: localhost:9092, 9093 and 9094 from the host, kafka1:19092 and so on from other containers.
# The consoles are at http://localhost:9644, 9645 and 9646.
x-node: &node
  image: ottla
  build:
    context: ..
    dockerfile: docker/Dockerfile
x-settings: &settings
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka1:19093,2@kafka2:19093,3@kafka3:19093
  KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:19093,HOST://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL

services:
  kafka1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka1:19092,HOST://localhost:9092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: ["data1:/var/lib/kafka/data"]
  kafka2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka2:19092,HOST://localhost:9093
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:9645:9644"]
    volumes: ["data2:/var/lib/kafka/data"]
  kafka3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka3:19092,HOST://localhost:9094
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9646:9644"]
    volumes: ["data3:/var/lib/kafka/data"]
volumes:
  data1:
  data2:
  data3:
