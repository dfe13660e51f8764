"""RPC with direct reply-to: the answer comes back without a reply queue."""

import os

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("square", exclusive=True)


def serve(server: BlockingChannel, _: Basic.Deliver, request: pika.BasicProperties, body: bytes) -> None:
    assert isinstance(request.reply_to, str)
    reply = pika.BasicProperties(correlation_id=request.correlation_id)
    server.basic_publish("", request.reply_to, str(int(body) ** 2), reply)


connection.channel().basic_consume("square", serve, auto_ack=True)

answers: dict[str, bytes] = {}


def receive(caller: BlockingChannel, _: Basic.Deliver, reply: pika.BasicProperties, body: bytes) -> None:
    answers[str(reply.correlation_id)] = body
    caller.stop_consuming()


# The caller listens first, and publishes on the same channel.
channel.basic_consume("amq.rabbitmq.reply-to", receive, auto_ack=True)
channel.basic_publish("", "square", b"12", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to", correlation_id="1"))
connection.call_later(10, channel.stop_consuming)
channel.start_consuming()

assert answers == {"1": b"144"}, answers
connection.close()
