"""The driver of kcat, which runs it as a shell script would."""

import json
import re
import signal
import subprocess
from itertools import groupby
from threading import Event, Thread

from protocol import Driver, Record, Report, Settings, consumed


def kcat(settings: Settings, *arguments: str) -> list[str]:
    texts = {key: str(value).lower() if isinstance(value, bool) else value for key, value in settings.items()}
    return ["kcat", "-m", "30", *(f"-X{key}={value}" for key, value in texts.items()), *arguments]


def output_of(command: list[str], text: str = "") -> str:
    result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def options_for(record: Record) -> list[str]:
    """They hold for all that one process writes."""
    return [f"-p{record['partition']}", *(f"-H{name}={value}" for name, value in record["headers"])]


def lines(records: list[Record]) -> str:
    return "".join(f"{it['key'] or ''}\t{it['value'] or ''}\n" for it in records)


class Kcat(Driver):
    def version(self) -> str:
        [(own, library)] = re.findall(r"Version (\S+) .*librdkafka (\S+)", output_of(["kcat", "-V"]))
        return f"{own}, librdkafka {library}"

    def open_producer(self, settings: Settings) -> None:
        self.producer = kcat(settings, "-P", "-Z", "-K\t")
        self.is_transactional = "transactional.id" in settings

    def send(self, topic: str, records: list[Record]) -> None:
        if self.is_transactional:
            # A transaction is the life of one process.
            command = [*self.producer, "-t", topic, *options_for(records[0])]
            self.transaction = subprocess.Popen(command, stdin=subprocess.PIPE, encoding="utf-8")
            # kcat waits for a whole block of input, and skips empty lines.
            print(lines(records), "\n" * 4096, sep="", file=self.transaction.stdin, flush=True)
            return
        for options, run in groupby(sorted(records, key=lambda it: it["partition"]), options_for):
            output_of([*self.producer, "-t", topic, *options], lines(list(run)))

    def begin(self) -> None:
        pass

    def end(self, commit: bool) -> None:
        if not commit:
            self.transaction.send_signal(signal.SIGINT)
        self.transaction.communicate()
        if self.transaction.returncode != 0:
            raise RuntimeError(f"kcat has exited with {self.transaction.returncode}")

    def close_producer(self) -> None:
        del self.producer

    def consume(self, settings: Settings, topic: str, report: Report, leaving: Event) -> None:
        command = kcat(settings, "-E", "-J", "-u", "-G", settings["group.id"], topic)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:

            def stop() -> None:
                leaving.wait()
                process.terminate()

            Thread(target=stop, daemon=True).start()
            for it in map(json.loads, process.stdout or []):
                flat = it.get("headers", [])
                headers = zip(flat[::2], flat[1::2], strict=True)
                report(consumed(it["partition"], it["offset"], it["ts"], it["key"], it["payload"], headers))
        if process.returncode != 0:
            raise RuntimeError(f"kcat has exited with {process.returncode}")

    def offset_at(self, settings: Settings, topic: str, timestamp: int) -> int:
        return int(output_of(kcat(settings, "-Q", "-t", f"{topic}:0:{timestamp}")).split()[-1])


Kcat().serve()
