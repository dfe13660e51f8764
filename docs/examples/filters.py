"""Filters: a binding takes the large orders, and a consumer takes only the paid ones of those."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("review", exclusive=True)
channel.queue_bind("review", "amq.fanout", arguments={"x-filter-jms-selector": "total > 1000"})

for body, total, tag in [(b"small", 20, "paid"), (b"open", 5000, "unpaid"), (b"wanted", 3000, "paid")]:
    channel.basic_publish("amq.fanout", "", body, pika.BasicProperties(headers={"total": total, "TAGS": tag}))

paid = channel.consume("review", auto_ack=True, arguments={"x-filter-tags": "paid || refunded"}, inactivity_timeout=10)
assert next(paid)[2] == b"wanted"
assert channel.basic_get("review")[2] == b"open"
connection.close()
