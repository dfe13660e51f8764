"""Deduplication: a publisher that is unsure what arrived sends it all again."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.confirm_delivery()
arguments = {"x-message-deduplication": True, "x-deduplicate-by": "message-id", "x-cache-ttl": 3_600_000}
channel.queue_declare("payments", durable=True, arguments=arguments)

for payment in ["17", "18", "17", "18", "19"]:
    channel.basic_publish("", "payments", b"...", pika.BasicProperties(delivery_mode=2, message_id=payment))

held = channel.queue_delete("payments").method.message_count
assert held == 3, held
connection.close()
