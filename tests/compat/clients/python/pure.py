"""What kafka-python and its descendant aiokafka have in common."""

import ssl
from collections.abc import Iterable
from typing import Any

from protocol import Record, Settings, consumed

RENAMED = {"sasl.username": "sasl.plain.username", "sasl.password": "sasl.plain.password"}


def arguments(settings: Settings, assignors: Iterable[Any] = ()) -> dict[str, Any]:
    named = {RENAMED.get(key, key).replace(".", "_"): value for key, value in settings.items()}
    named["bootstrap_servers"] = named["bootstrap_servers"].split(",")
    if authority := named.pop("ssl_ca_location", None):
        named["ssl_context"] = ssl.create_default_context(cafile=authority)
    if strategy := named.get("partition_assignment_strategy"):
        named["partition_assignment_strategy"] = [it for it in assignors if it.name == strategy]
    return named


def records_of(polled: dict[Any, list[Any]]) -> list[Record]:
    messages = (message for batch in polled.values() for message in batch)
    return [consumed(it.partition, it.offset, it.timestamp, it.key, it.value, it.headers) for it in messages]
