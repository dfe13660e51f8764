"""Operators' tools: find one region's dead letters, and send them back to the queue that they died in."""

import json
import os
import urllib.parse
import urllib.request
from typing import Any

import pika

passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
api = os.environ.get("HTTP_URL", "http://localhost:15672") + "/api/"
passwords.add_password(None, api, "guest", "guest", is_authenticated=True)
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(passwords))


def call(path: str, body: dict[str, Any] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    return json.load(opener.open(urllib.request.Request(api + path, data, {"content-type": "application/json"})))


connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("invoices.dead", durable=True)
arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "invoices.dead"}
channel.queue_declare("invoices", durable=True, arguments=arguments)

for region in ("eu", "us"):
    channel.basic_publish("", "invoices", region, pika.BasicProperties(headers={"region": region}))
    method = channel.basic_get("invoices")[0]
    assert method
    channel.basic_reject(method.delivery_tag or 0, requeue=False)
assert channel.queue_declare("invoices.dead", passive=True).method.message_count == 2

european = {"filter": "region = 'eu'"}
found = call("queues/%2F/invoices.dead/messages?" + urllib.parse.urlencode(european))
assert [message["payload"] for message in found] == ["eu"]
assert call("queues/%2F/invoices.dead/redrive", european) == {"moved": 1}
assert channel.basic_get("invoices", auto_ack=True)[2] == b"eu"

for queue in ("invoices", "invoices.dead"):
    channel.queue_delete(queue)
connection.close()
