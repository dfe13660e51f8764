"""What Qpid JMS does for a topic with a selector, through Proton: the subscriber gets only the large order."""

import os

from proton import Link, Message, symbol
from proton.reactor import LinkOption, Selector
from proton.utils import BlockingConnection


class JmsTopic(LinkOption):
    """Says that the link's address is the name of a topic, and not of a queue."""

    def apply(self, link: Link) -> None:
        terminus = link.source if link.is_receiver else link.target
        terminus.capabilities.put_object(symbol("topic"))


connection = BlockingConnection(os.environ.get("AMQP_URL", "amqp://localhost"), timeout=10)
selector = Selector("JMSType = 'order' AND total > 1000", name="jms-selector")
subscriber = connection.create_receiver("orders.new", name="review", options=[JmsTopic(), selector])
publisher = connection.create_sender("orders.new", name="shop", options=JmsTopic())

for body, total in [("small", 20), ("large", 5000)]:
    publisher.send(Message(body=body, subject="order", durable=True, properties={"total": total}))

assert subscriber.receive().body == "large"
subscriber.accept()
connection.close()
