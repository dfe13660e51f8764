"""Publish/subscribe: every subscriber gets its own copy of each message."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.exchange_declare("news", "fanout", auto_delete=True)

# An exclusive queue is deleted when its connection closes.
subscribers = ["news.mail", "news.archive"]
for queue in subscribers:
    channel.queue_declare(queue, exclusive=True)
    channel.queue_bind(queue, "news")

channel.confirm_delivery()
channel.basic_publish("news", "", b"hares spotted")

for queue in subscribers:
    body = channel.basic_get(queue, auto_ack=True)[2]
    assert body == b"hares spotted", (queue, body)
connection.close()
