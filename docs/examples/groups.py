"""Message groups: each account's entries come one at a time, and accounts do not wait for each other."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("ledger", exclusive=True, arguments={"x-message-groups": True})

for account, entry in [("17", b"deposit"), ("17", b"withdraw"), ("42", b"open")]:
    channel.basic_publish("", "ledger", entry, pika.BasicProperties(headers={"x-group-id": account}))

entries = channel.consume("ledger", inactivity_timeout=10)
deposit, _, body = next(entries)
assert deposit and deposit.delivery_tag and body == b"deposit"
assert next(entries)[2] == b"open"

channel.basic_ack(deposit.delivery_tag)
assert next(entries)[2] == b"withdraw"
connection.close()
