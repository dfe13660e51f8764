from collections.abc import Iterator
from contextlib import suppress

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

from leveret import TestBroker


@pytest.fixture
def channel(leveret: TestBroker) -> Iterator[BlockingChannel]:
    """A channel with confirms, on a broker that has the durable queue `orders`."""
    connection = pika.BlockingConnection(pika.URLParameters(leveret.amqp_url))
    channel = connection.channel()
    channel.confirm_delivery()
    channel.queue_declare("orders", durable=True)
    yield channel
    # The test may have cut it.
    with suppress(AMQPError):
        connection.close()
