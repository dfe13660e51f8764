"""Dead-lettering: a message that keeps failing is set aside, with the reason."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("orders.failed", exclusive=True)
channel.queue_declare(
    "orders",
    durable=True,
    arguments={
        "x-queue-type": "quorum",
        "x-delivery-limit": 2,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "orders.failed",
    },
)
channel.basic_publish("", "orders", b"order 17")

# The first delivery and two more.
worker = connection.channel()
deliveries = worker.consume("orders", inactivity_timeout=10)
for attempt in range(3):
    method = next(deliveries)[0]
    assert method and method.delivery_tag, f"attempt {attempt} did not come"
    worker.basic_reject(method.delivery_tag, requeue=True)

_, properties, body = next(channel.consume("orders.failed", auto_ack=True, inactivity_timeout=10))
assert body == b"order 17" and properties and properties.headers, body
assert properties.headers["x-first-death-reason"] == "delivery_limit", properties.headers
channel.queue_delete("orders")
connection.close()
