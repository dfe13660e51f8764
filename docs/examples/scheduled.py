"""Scheduled delivery: the exchange holds each message until its own time."""

import os
import time

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.exchange_declare("later", "fanout", auto_delete=True, arguments={"x-delayed-exchange": True})
channel.queue_declare("due", exclusive=True)
channel.queue_bind("due", "later")

sent = time.monotonic()
for body, headers in [(b"in two hours", {"x-delay-level": 18}), (b"in half a second", {"x-delay": 500})]:
    channel.basic_publish("later", "", body, pika.BasicProperties(headers=headers))

first = next(channel.consume("due", auto_ack=True, inactivity_timeout=10))[2]
assert first == b"in half a second", first
assert time.monotonic() - sent >= 0.5
connection.close()
