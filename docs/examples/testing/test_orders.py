from contextlib import contextmanager
from datetime import timedelta
from threading import Thread

import pika
import pytest
from pika.exceptions import AMQPError

# The application.

LADDER = ["orders.wait.1h", "orders.wait.4h", "orders.wait.12h", "orders.dead"]


def declare_queues(channel):
    channel.queue_declare("orders", durable=True)
    channel.queue_declare("orders.dead", durable=True)
    back_to_orders = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"}
    for hours in (1, 4, 12):
        arguments = {"x-message-ttl": hours * 3_600_000, **back_to_orders}
        channel.queue_declare(f"orders.wait.{hours}h", durable=True, arguments=arguments)


def place_order(url, order_id, attempts=3):
    properties = pika.BasicProperties(message_id=order_id, delivery_mode=2, headers={"failures": 0})
    try:
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.basic_publish("", "orders", f"order {order_id}", properties)
    except AMQPError:
        if attempts == 1:
            raise
        place_order(url, order_id, attempts - 1)


def consume_orders(channel, ship):
    shipped = set()

    def on_order(channel, method, properties, body):
        try:
            if properties.message_id not in shipped:
                ship(body)
                shipped.add(properties.message_id)
        except OSError:
            queue = LADDER[properties.headers["failures"]]
            properties.headers["failures"] += 1
            channel.basic_publish("", queue, body, properties)
        channel.basic_ack(method.delivery_tag)

    channel.confirm_delivery()
    channel.basic_consume("orders", on_order)


# Its tests.


@pytest.fixture
def channel(leveret):
    with pika.BlockingConnection(pika.URLParameters(leveret.amqp_url)) as connection:
        channel = connection.channel()
        declare_queues(channel)
        yield channel


@contextmanager
def worker(channel, ship):
    """Consumes on another thread, since pika handles no messages while the test waits for the broker."""
    consume_orders(channel, ship)
    thread = Thread(target=channel.start_consuming)
    thread.start()
    try:
        yield
    finally:
        channel.connection.add_callback_threadsafe(channel.stop_consuming)
        thread.join()


def test_a_failing_order_is_retried_for_17_hours_and_then_set_aside(leveret, channel):
    def ship(order):
        raise OSError("the warehouse is down")

    leveret.freeze()
    start = leveret.now()
    place_order(leveret.amqp_url, "17")

    with worker(channel, ship):
        leveret.advance(timedelta(hours=24), consumer_wait=5)

    assert [(message.queues, message.time - start) for message in leveret.published()] == [
        (["orders"], timedelta(hours=0)),
        (["orders.wait.1h"], timedelta(hours=0)),
        (["orders.wait.4h"], timedelta(hours=1)),
        (["orders.wait.12h"], timedelta(hours=5)),
        (["orders.dead"], timedelta(hours=17)),
    ]
    assert channel.basic_get("orders.dead")[2] == b"order 17"


def test_an_order_that_is_delivered_twice_is_shipped_once(leveret, channel):
    shipments = []
    leveret.redeliver(queue="orders")
    place_order(leveret.amqp_url, "17")

    with worker(channel, shipments.append):
        leveret.idle()

    assert shipments == [b"order 17"]


def test_an_order_is_sent_again_with_the_same_id_when_its_confirm_is_lost(leveret, channel):
    leveret.lose_confirm(queue="orders", count=1)

    place_order(leveret.amqp_url, "17")

    assert [message.properties["message_id"] for message in leveret.published(queue="orders")] == ["17", "17"]
