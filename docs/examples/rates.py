"""Rates: one tenant's flood is held to its rate, and another tenant's message does not wait behind it."""

import os
import time

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
limits = {"x-message-groups": True, "x-group-rate": 2, "x-delivery-rate-interval": 1000}
channel.queue_declare("jobs", exclusive=True, arguments=limits)

for tenant in ["flood"] * 100 + ["quiet"]:
    channel.basic_publish("", "jobs", tenant, pika.BasicProperties(headers={"x-group-id": tenant}))

began = time.monotonic()
jobs = channel.consume("jobs", auto_ack=True, inactivity_timeout=10)
assert [next(jobs)[2] for _ in range(4)] == [b"flood", b"flood", b"quiet", b"flood"]
assert time.monotonic() - began >= 1
connection.close()
