"""Routing: a queue gets the messages whose key equals one of its bindings."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.exchange_declare("logs", "direct", auto_delete=True)
channel.queue_declare("pager", exclusive=True)
channel.queue_bind("pager", "logs", "error")
channel.queue_bind("pager", "logs", "fatal")

channel.confirm_delivery()
for level in ("info", "error", "debug", "fatal"):
    channel.basic_publish("logs", level, level.encode())

received = [channel.basic_get("pager", auto_ack=True)[2] for _ in range(3)]
assert received == [b"error", b"fatal", None], received
connection.close()
