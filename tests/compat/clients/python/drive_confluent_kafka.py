"""The driver of confluent-kafka-python."""

import sys
from contextlib import closing
from threading import Event

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from protocol import Driver, Record, Report, Settings, consumed, contents


def poll(consumer: Consumer) -> list[Record]:
    records = []
    for it in consumer.consume(1000, 0.1):
        if error := it.error():
            # librdkafka recovers by itself.
            print(error, file=sys.stderr)
        else:
            headers = dict(it.headers() or []).items()
            records.append(consumed(it.partition(), it.offset(), it.timestamp()[1], it.key(), it.value(), headers))
    return records


class ConfluentKafka(Driver):
    def version(self) -> str:
        return str(confluent_kafka.__version__)

    def open_producer(self, settings: Settings) -> None:
        self.producer = Producer(settings)
        if "transactional.id" in settings:
            self.producer.init_transactions()

    def send(self, topic: str, records: list[Record]) -> None:
        outcomes: list[KafkaError | None] = []
        for it in records:
            self.producer.produce(
                topic, timestamp=it["timestamp"], on_delivery=lambda error, _: outcomes.append(error), **contents(it)
            )
        self.producer.flush()
        for error in filter(None, outcomes):
            raise KafkaException(error)

    def begin(self) -> None:
        self.producer.begin_transaction()

    def end(self, commit: bool) -> None:
        (self.producer.commit_transaction if commit else self.producer.abort_transaction)()

    def close_producer(self) -> None:
        del self.producer

    def consume(self, settings: Settings, topic: str, report: Report, leaving: Event) -> None:
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe([topic])
            while not leaving.is_set():
                for record in poll(consumer):
                    report(record)

    def relay(self, producer: Settings, settings: Settings, topic: str, to: str, count: int, commit: bool) -> None:
        self.open_producer(producer)
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe([topic])
            records: list[Record] = []
            while len(records) < count:
                records += poll(consumer)
            self.begin()
            self.send(to, records)
            offsets = consumer.position(consumer.assignment())
            self.producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            self.end(commit)
        self.close_producer()

    def offset_at(self, settings: Settings, topic: str, timestamp: int) -> int:
        with closing(Consumer({**settings, "group.id": topic})) as consumer:
            return consumer.offsets_for_times([TopicPartition(topic, 0, timestamp)])[0].offset

    def open_admin(self, settings: Settings) -> None:
        self.admin = AdminClient(settings)

    def create_topic(self, topic: str, count: int, replicas: int, key: str, value: str) -> None:
        self.admin.create_topics([NewTopic(topic, count, replicas, config={key: value})])[topic].result()

    def grow_topic(self, topic: str, count: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, count)])[topic].result()

    def count_partitions(self, topic: str) -> int:
        return len(self.admin.describe_topics(confluent_kafka.TopicCollection([topic]))[topic].result().partitions)

    def write_setting(self, topic: str, key: str, value: str) -> None:
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def read_setting(self, topic: str, key: str) -> str:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        return str(self.admin.describe_configs([resource])[resource].result()[key].value)

    def list_groups(self) -> list[str]:
        return [group.group_id for group in self.admin.list_consumer_groups().result().valid]

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()

    def close_admin(self) -> None:
        del self.admin


ConfluentKafka().serve()
