"""Pausing and altering: a classic queue becomes a quorum queue, and keeps its message."""

import base64
import json
import os
import urllib.request

import pika

queue_url = os.environ.get("HTTP_URL", "http://localhost:15672") + "/api/queues/%2F/orders"
headers = {"authorization": "Basic " + base64.b64encode(b"guest:guest").decode(), "content-type": "application/json"}
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method: str, path: str, body: dict[str, object]) -> None:
    opener.open(urllib.request.Request(queue_url + path, json.dumps(body).encode(), headers, method=method))


connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.confirm_delivery()
channel.queue_declare("orders", durable=True)

call("PUT", "/pause", {})
channel.basic_publish("", "orders", b"order 17", pika.BasicProperties(delivery_mode=2))
assert channel.basic_get("orders")[0] is None

call("PATCH", "", {"arguments": {"x-queue-type": "quorum"}})
channel.queue_declare("orders", durable=True)  # A service that has not been deployed yet.
channel.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})

call("PUT", "/resume", {})
assert channel.basic_get("orders", auto_ack=True)[2] == b"order 17"
channel.queue_delete("orders")
connection.close()
