"""A delay: messages wait in a queue with no consumer until they expire into the real one."""

import os
import time

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("reminders", exclusive=True)
channel.queue_declare(
    "reminders.wait",
    exclusive=True,
    arguments={"x-message-ttl": 500, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "reminders"},
)

sent = time.monotonic()
channel.basic_publish("", "reminders.wait", b"tea is ready")

body = next(channel.consume("reminders", auto_ack=True, inactivity_timeout=10))[2]
assert body == b"tea is ready", body
assert time.monotonic() - sent > 0.49
connection.close()
