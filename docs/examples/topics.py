"""Topics: in a binding, * stands for one word of the key and # for any number."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.exchange_declare("events", "topic", auto_delete=True)
channel.queue_declare("audit", exclusive=True)
channel.queue_bind("audit", "events", "*.deleted")
channel.queue_bind("audit", "events", "payment.#")

channel.confirm_delivery()
for key in ("user.created", "user.deleted", "payment.card.refused", "user.photo.deleted"):
    channel.basic_publish("events", key, key.encode())

received = [channel.basic_get("audit", auto_ack=True)[2] for _ in range(3)]
assert received == [b"user.deleted", b"payment.card.refused", None], received
connection.close()
