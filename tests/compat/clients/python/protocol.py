"""The side of the runner's protocol that the Python drivers share."""

import faulthandler
import json
import logging
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

Settings = dict[str, Any]
Record = dict[str, Any]
Report = Callable[[Record], None]

_output = threading.Lock()


def _say(**line: object) -> None:
    with _output:
        print(json.dumps(line), flush=True)


def _decode(data: bytes | str | None) -> str | None:
    return data.decode() if isinstance(data, bytes) else data


def _encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def contents(record: Record) -> dict[str, Any]:
    """The arguments that all three libraries take under the same names."""
    return {
        "partition": record["partition"],
        "key": _encode(record["key"]),
        "value": _encode(record["value"]),
        "headers": [(name, value.encode()) for name, value in record["headers"]],
    }


def consumed(
    partition: int | None,
    offset: int | None,
    timestamp: int,
    key: bytes | str | None,
    value: bytes | str | None,
    headers: Iterable[tuple[str, bytes | str | None]],
) -> Record:
    return {
        "partition": partition,
        "offset": offset,
        "timestamp": timestamp,
        "key": _decode(key),
        "value": _decode(value),
        "headers": [(name, _decode(data)) for name, data in headers],
    }


class Driver(ABC):
    """Each request calls the method of its name."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor()
        self._consumers: dict[str, tuple[threading.Event, Future[None]]] = {}

    @abstractmethod
    def consume(self, settings: Settings, topic: str, report: Report, leaving: threading.Event) -> None:
        """Reads in a group until `leaving` is set."""

    def join(self, name: str, settings: Settings, topic: str) -> None:
        leaving = threading.Event()

        def run() -> None:
            try:
                self.consume(settings, topic, lambda record: _say(consumer=name, record=record), leaving)
            except Exception:
                _say(consumer=name, error=traceback.format_exc())

        self._consumers[name] = leaving, self._threads.submit(run)

    def leave(self, name: str) -> None:
        leaving, ended = self._consumers.pop(name)
        leaving.set()
        ended.result()

    def serve(self) -> None:
        logging.basicConfig(format="%(asctime)s %(name)s %(message)s")
        for line in sys.stdin:
            request = json.loads(line)
            # The log then shows where a client hangs, before the runner gives up on it.
            faulthandler.dump_traceback_later(60)
            try:
                _say(ok=getattr(self, request.pop("do"))(**request))
            except Exception:
                _say(error=traceback.format_exc())
            faulthandler.cancel_dump_traceback_later()
        for name in list(self._consumers):
            self.leave(name)
