"""Retries: a message that keeps failing waits longer each time, and ends in the dead-letter queue."""

import os
import time

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("charges.dead", exclusive=True)
channel.queue_declare(
    "charges",
    exclusive=True,
    arguments={
        "x-retry-delays": "100ms 400ms",
        "x-delivery-limit": 2,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "charges.dead",
    },
)

sent = time.monotonic()
channel.basic_publish("", "charges", b"declined card")
channel.basic_consume("charges", lambda _, method, *__: channel.basic_reject(method.delivery_tag or 0, requeue=True))

properties = next(connection.channel().consume("charges.dead", auto_ack=True, inactivity_timeout=10))[1]
assert properties and properties.headers, "nothing was dead-lettered"
assert properties.headers["x-first-death-reason"] == "delivery_limit"
assert time.monotonic() - sent >= 0.5
connection.close()
