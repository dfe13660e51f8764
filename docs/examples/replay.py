"""Replay: a stream keeps its messages, and each reader chooses where to start."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("ledger", durable=True, arguments={"x-queue-type": "stream", "x-max-age": "7D"})
channel.confirm_delivery()
for entry in (b"open", b"deposit", b"close"):
    channel.basic_publish("", "ledger", entry)


def first_entry(offset: str | int) -> bytes | None:
    with connection.channel() as reader:
        reader.basic_qos(prefetch_count=100)
        return next(reader.consume("ledger", arguments={"x-stream-offset": offset}, inactivity_timeout=10))[2]


assert first_entry(1) == b"deposit"
assert first_entry("first") == b"open"
channel.queue_delete("ledger")
connection.close()
