"""Writes orders and reads them back in a group, with an unmodified Kafka client.

pip install confluent-kafka
python examples/orders.py [HOST:PORT]
"""

import sys
from collections.abc import Iterator
from itertools import islice

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

ORDERS = {"ada": "two lamps", "bo": "a chair"}


def write(address: str) -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
    for customer, order in ORDERS.items():
        producer.produce("orders", key=customer, value=order, on_delivery=check)
    # Once this returns, they are on disk.
    producer.flush()


def arrivals(consumer: Consumer) -> Iterator[Message]:
    while message := consumer.poll(60):
        if error := message.error():
            raise KafkaException(error)
        yield message
    raise TimeoutError("no order has come for a minute")


def read(address: str) -> None:
    settings = {"group.id": "shipping", "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": address, **settings})
    consumer.subscribe(["orders"])
    for message in islice(arrivals(consumer), len(ORDERS)):
        key, value = message.key() or b"", message.value() or b""
        print(f"{message.offset()} {key.decode()}: {value.decode()}")
    # This commits, so the next run goes on from here.
    consumer.close()


if __name__ == "__main__":
    bootstrap = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092"
    write(bootstrap)
    read(bootstrap)
