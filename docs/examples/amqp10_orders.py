"""AMQP 1.0 with Qpid Proton: an order fails once, and comes back with the reason as an annotation."""

import os
from urllib.parse import urlsplit

from proton import Delivery, Message, symbol
from proton.utils import BlockingConnection

connection = BlockingConnection(urlsplit(os.environ.get("AMQP_URL", "amqp://localhost"))._replace(path="").geturl())
sender = connection.create_sender("/queue/new-orders")
sender.send(Message({"order": 17}, subject="new"))

receiver = connection.create_receiver("/queues/new-orders")
assert receiver.receive(timeout=10).body == {"order": 17}
assert receiver.fetcher
outcome = receiver.fetcher.unsettled[0].local
outcome.failed = True
outcome.annotations = {symbol("x-why"): "the warehouse is busy"}
receiver.settle(Delivery.MODIFIED)

again = receiver.receive(timeout=10)
assert again.annotations and again.annotations["x-why"] == "the warehouse is busy"
assert (again.subject, again.delivery_count) == ("new", 1)
receiver.accept()
connection.close()
