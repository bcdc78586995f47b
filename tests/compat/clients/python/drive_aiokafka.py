"""The driver of aiokafka."""

import asyncio
from collections.abc import Callable, Coroutine
from threading import Event, Thread
from typing import Any, ParamSpec, TypeVar

import aiokafka
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from protocol import Driver, Record, Report, Settings, contents
from pure import arguments, records_of

ASSIGNORS = [RangePartitionAssignor, RoundRobinPartitionAssignor, StickyPartitionAssignor]
LOOP = asyncio.new_event_loop()

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return asyncio.run_coroutine_threadsafe(function(*args, **kwargs), LOOP).result()

    return call


async def send_all(producer: AIOKafkaProducer, topic: str, records: list[Record]) -> None:
    await asyncio.gather(*[await producer.send(topic, timestamp_ms=it["timestamp"], **contents(it)) for it in records])


async def end_transaction(producer: AIOKafkaProducer, commit: bool) -> None:
    await (producer.commit_transaction() if commit else producer.abort_transaction())


class Aiokafka(Driver):
    def version(self) -> str:
        return str(aiokafka.__version__)

    @blocking
    async def open_producer(self, settings: Settings) -> None:
        self.producer = AIOKafkaProducer(acks="all", **arguments(settings))
        await self.producer.start()

    @blocking
    async def send(self, topic: str, records: list[Record]) -> None:
        await send_all(self.producer, topic, records)

    @blocking
    async def begin(self) -> None:
        await self.producer.begin_transaction()

    @blocking
    async def end(self, commit: bool) -> None:
        await end_transaction(self.producer, commit)

    @blocking
    async def close_producer(self) -> None:
        await self.producer.stop()

    @blocking
    async def consume(self, settings: Settings, topic: str, report: Report, leaving: Event) -> None:
        async with AIOKafkaConsumer(topic, **arguments(settings, ASSIGNORS)) as consumer:
            while not leaving.is_set():
                for record in records_of(await consumer.getmany(timeout_ms=100)):
                    report(record)

    @blocking
    async def relay(
        self, producer: Settings, settings: Settings, topic: str, to: str, count: int, commit: bool
    ) -> None:
        async with (
            AIOKafkaProducer(**arguments(producer)) as writer,
            AIOKafkaConsumer(topic, **arguments(settings)) as consumer,
        ):
            records: list[Record] = []
            while len(records) < count:
                records += records_of(await consumer.getmany(timeout_ms=100))
            await writer.begin_transaction()
            await send_all(writer, to, records)
            offsets = {it: await consumer.position(it) for it in consumer.assignment()}
            await writer.send_offsets_to_transaction(offsets, settings["group.id"])
            await end_transaction(writer, commit)

    @blocking
    async def offset_at(self, settings: Settings, topic: str, timestamp: int) -> int:
        async with AIOKafkaConsumer(**arguments(settings)) as consumer:
            [found] = (await consumer.offsets_for_times({TopicPartition(topic, 0): timestamp})).values()
            return int(found.offset) if found else -1

    @blocking
    async def open_admin(self, settings: Settings) -> None:
        self.admin = AIOKafkaAdminClient(**arguments(settings))
        await self.admin.start()

    @blocking
    async def create_topic(self, topic: str, count: int, replicas: int, key: str, value: str) -> None:
        await self.admin.create_topics([NewTopic(topic, count, replicas, topic_configs={key: value})])

    @blocking
    async def grow_topic(self, topic: str, count: int) -> None:
        await self.admin.create_partitions({topic: NewPartitions(count)})

    @blocking
    async def count_partitions(self, topic: str) -> int:
        return len((await self.admin.describe_topics([topic]))[0]["partitions"])

    @blocking
    async def write_setting(self, topic: str, key: str, value: str) -> None:
        await self.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {key: value})])

    @blocking
    async def read_setting(self, topic: str, key: str) -> str:
        [response] = await self.admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        entries = response.to_object()["resources"][0]["config_entries"]
        return str(next(it["config_value"] for it in entries if it["config_names"] == key))

    @blocking
    async def list_groups(self) -> list[str]:
        return [group[0] for group in await self.admin.list_consumer_groups()]

    @blocking
    async def delete_topic(self, topic: str) -> None:
        await self.admin.delete_topics([topic])

    @blocking
    async def close_admin(self) -> None:
        await self.admin.close()


Thread(target=LOOP.run_forever, daemon=True).start()
Aiokafka().serve()
