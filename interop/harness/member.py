"""A group member in a process of its own, so that a test can kill it. It prints each value.

Arguments: confluent|kafka-python ADDRESS GROUP TOPIC[,TOPIC]... [KEY=VALUE]...
"""

import contextlib
import sys
from collections.abc import Iterator

from confluent_kafka import Consumer, KafkaException
from kafka import KafkaConsumer

from harness.broker import Settings
from harness.process import unwind_on_sigterm


def confluent(topics: list[str], config: Settings) -> Iterator[bytes]:
    with contextlib.closing(Consumer(dict(config))) as consumer:
        consumer.subscribe(topics)
        while True:
            if (message := consumer.poll(0.1)) is None:
                continue
            if error := message.error():
                raise KafkaException(error)
            yield message.value() or b""


def kafka_python(topics: list[str], config: Settings) -> Iterator[bytes]:
    options = {name.replace(".", "_"): value for name, value in config.items()}
    with KafkaConsumer(*topics, **options) as consumer:
        for message in consumer:
            yield message.value


def main(client: str, address: str, group: str, topics: str, *settings: str) -> None:
    unwind_on_sigterm()
    config: dict[str, str | int] = {"bootstrap.servers": address, "group.id": group}
    for name, value in (setting.split("=", 1) for setting in settings):
        config[name] = int(value) if value.isdigit() else value
    consume = {"confluent": confluent, "kafka-python": kafka_python}[client]
    with contextlib.suppress(KeyboardInterrupt):
        for printed in consume(topics.split(","), config):
            print(printed.decode(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
