"""The driver of kafka-python."""

from contextlib import closing
from threading import Event

import kafka
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from protocol import Driver, Record, Report, Settings, contents
from pure import arguments, records_of

ASSIGNORS = [RangePartitionAssignor, RoundRobinPartitionAssignor, StickyPartitionAssignor, CooperativeStickyAssignor]


def subscribe(settings: Settings, topic: str) -> KafkaConsumer:
    consumer = KafkaConsumer(topic, **arguments(settings, ASSIGNORS))
    # Otherwise it may assign before it has metadata. It then joins again, and hangs if that ends between two polls.
    consumer.partitions_for_topic(topic)
    return consumer


class KafkaPython(Driver):
    def version(self) -> str:
        return str(kafka.__version__)

    def open_producer(self, settings: Settings) -> None:
        self.producer = KafkaProducer(acks="all", **arguments(settings))
        if "transactional.id" in settings:
            self.producer.init_transactions()

    def send(self, topic: str, records: list[Record]) -> None:
        for delivery in [self.producer.send(topic, timestamp_ms=it["timestamp"], **contents(it)) for it in records]:
            delivery.get()

    def begin(self) -> None:
        self.producer.begin_transaction()

    def end(self, commit: bool) -> None:
        (self.producer.commit_transaction if commit else self.producer.abort_transaction)()

    def close_producer(self) -> None:
        self.producer.close()

    def consume(self, settings: Settings, topic: str, report: Report, leaving: Event) -> None:
        with closing(subscribe(settings, topic)) as consumer:
            while not leaving.is_set():
                for record in records_of(consumer.poll(1000)):
                    report(record)

    def relay(self, producer: Settings, settings: Settings, topic: str, to: str, count: int, commit: bool) -> None:
        self.open_producer(producer)
        with closing(subscribe(settings, topic)) as consumer:
            records: list[Record] = []
            while len(records) < count:
                records += records_of(consumer.poll(1000))
            self.begin()
            self.send(to, records)
            offsets = {it: OffsetAndMetadata(consumer.position(it), "", -1) for it in consumer.assignment()}
            self.producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
            self.end(commit)
        self.close_producer()

    def offset_at(self, settings: Settings, topic: str, timestamp: int) -> int:
        with closing(KafkaConsumer(**arguments(settings))) as consumer:
            [found] = consumer.offsets_for_times({TopicPartition(topic, 0): timestamp}).values()
            return int(found.offset) if found else -1

    def open_admin(self, settings: Settings) -> None:
        self.admin = KafkaAdminClient(**arguments(settings))

    def create_topic(self, topic: str, count: int, replicas: int, key: str, value: str) -> None:
        options = {"num_partitions": count, "replication_factor": replicas, "configs": {key: value}}
        self.admin.create_topics({topic: options})

    def grow_topic(self, topic: str, count: int) -> None:
        self.admin.create_partitions({topic: count})

    def count_partitions(self, topic: str) -> int:
        return len(self.admin.describe_topics([topic])[0]["partitions"])

    def write_setting(self, topic: str, key: str, value: str) -> None:
        self.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {key: value})])

    def read_setting(self, topic: str, key: str) -> str:
        described = self.admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        return str(described["topic"][topic][key]["value"])

    def list_groups(self) -> list[str]:
        return [group["group_id"] for group in self.admin.list_groups()]

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])

    def close_admin(self) -> None:
        self.admin.close()


KafkaPython().serve()
