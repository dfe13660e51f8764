"""Ack timeouts: a hung worker's message goes to another worker, which says why it rejects it."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
hung, worker = connection.channel(), connection.channel()
worker.queue_declare("renders.dead", exclusive=True)
arguments = {"x-ack-timeout": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "renders.dead"}
worker.queue_declare("renders", exclusive=True, arguments=arguments)

hung.basic_publish("", "renders", b"poster 17")
hung.basic_get("renders")

delivery = next(worker.consume("renders", inactivity_timeout=10))[0]
assert delivery and delivery.delivery_tag and delivery.redelivered
about = pika.BasicProperties(headers={"x-delivery-tag": delivery.delivery_tag})
worker.basic_publish("amq.delivery", "extend", b"", about)
worker.basic_publish("amq.delivery", "reason", b"the font is missing", about)
worker.basic_reject(delivery.delivery_tag, requeue=False)

properties = next(hung.consume("renders.dead", auto_ack=True, inactivity_timeout=10))[1]
assert properties and properties.headers, "nothing was dead-lettered"
assert properties.headers["x-reject-reason"] == "the font is missing"
connection.close()
