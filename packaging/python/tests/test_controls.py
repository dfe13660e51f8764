from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPConnectionError, NackError

from leveret import PublishedMessage, TestBroker, TestError


def drain(broker: TestBroker) -> list[object]:
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url)) as connection:
        channel = connection.channel()
        return list(iter(lambda: channel.basic_get("orders", auto_ack=True)[2], None))


def test_a_frozen_clock_moves_only_by_what_is_skipped(leveret: TestBroker) -> None:
    leveret.freeze()
    start = leveret.now()
    leveret.advance(timedelta(hours=1))
    leveret.advance(1.001, consumer_wait=timedelta(seconds=1))
    assert leveret.now() - start == timedelta(hours=1, milliseconds=1001)


def test_an_unfrozen_clock_expires_messages_by_itself(leveret: TestBroker, channel: BlockingChannel) -> None:
    arguments = {"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders"}
    channel.queue_declare("waiting", durable=True, arguments=arguments)
    leveret.freeze()
    channel.basic_publish("", "waiting", b"17")
    assert drain(leveret) == []
    leveret.unfreeze()
    assert next(channel.consume("orders"))[2] == b"17"


def test_a_nack_acts_only_on_what_it_names(leveret: TestBroker, channel: BlockingChannel) -> None:
    leveret.nack(queue="other")
    leveret.nack(exchange="other")
    leveret.nack(vhost="other")
    leveret.nack(queue="orders", exchange="", vhost="/", count=1)
    with pytest.raises(NackError):
        channel.basic_publish("", "orders", b"17")
    channel.basic_publish("", "orders", b"18")
    assert [message.outcome for message in leveret.published()] == ["nacked", "routed"]


def test_a_cleared_fault_does_nothing(leveret: TestBroker, channel: BlockingChannel) -> None:
    leveret.nack()
    leveret.clear_faults()
    channel.basic_publish("", "orders", b"17")


def test_a_message_whose_confirm_is_lost_is_stored(leveret: TestBroker, channel: BlockingChannel) -> None:
    leveret.lose_confirm(queue="orders", count=1)
    with pytest.raises(AMQPConnectionError):
        channel.basic_publish("", "orders", b"17")
    assert drain(leveret) == [b"17"]


def test_a_message_whose_ack_is_lost_comes_again(leveret: TestBroker, channel: BlockingChannel) -> None:
    leveret.redeliver(queue="orders", count=1)
    channel.basic_publish("", "orders", b"17")
    channel.basic_get("orders")
    channel.basic_ack(1)
    leveret.idle()
    assert drain(leveret) == [b"17"]


def test_a_cut_drops_the_connections_that_match(leveret: TestBroker, channel: BlockingChannel) -> None:
    assert leveret.cut(queue="other") == 0
    assert leveret.cut(vhost="/", count=1) == 1
    with pytest.raises(AMQPConnectionError):
        channel.basic_get("orders")


def test_a_publisher_is_blocked_until_the_alarm_is_cleared(leveret: TestBroker) -> None:
    with pika.BlockingConnection(pika.URLParameters(leveret.amqp_url)) as connection:
        events: list[str] = []
        connection.add_on_connection_blocked_callback(lambda *_: events.append("blocked"))
        connection.add_on_connection_unblocked_callback(lambda *_: events.append("unblocked"))
        channel = connection.channel()
        leveret.block()
        channel.basic_publish("", "orders", b"17")
        while not events:
            connection.process_data_events(None)
        leveret.unblock()
        while len(events) < 2:
            connection.process_data_events(None)
    assert events == ["blocked", "unblocked"]


def test_a_crash_keeps_only_persistent_messages(leveret: TestBroker, channel: BlockingChannel) -> None:
    channel.basic_publish("", "orders", b"kept", pika.BasicProperties(delivery_mode=2))
    channel.basic_publish("", "orders", b"lost")
    leveret.crash()
    assert drain(leveret) == [b"kept"]


def test_a_reset_forgets_what_was_published(leveret: TestBroker, channel: BlockingChannel) -> None:
    channel.basic_publish("", "orders", b"17")
    leveret.reset()
    assert leveret.published() == []


def test_idle_names_the_queue_that_is_in_the_way(leveret: TestBroker, channel: BlockingChannel) -> None:
    channel.basic_publish("", "orders", b"17")
    channel.basic_get("orders")
    with pytest.raises(TestError, match="queue 'orders' in vhost '/' has 1 unacknowledged"):
        leveret.idle(timeout=0)
    channel.basic_ack(1)
    leveret.idle()


@pytest.mark.parametrize("body", [b"", "größe".encode(), b"\xff\x00"])
def test_a_publish_is_recorded_in_full(leveret: TestBroker, channel: BlockingChannel, body: bytes) -> None:
    leveret.freeze()
    channel.basic_publish("", "orders", body, pika.BasicProperties(message_id="17"))
    assert leveret.published() == [
        PublishedMessage("/", "", "orders", {"message_id": "17"}, body, len(body), ["orders"], "routed", leveret.now())
    ]


def test_each_filter_narrows_the_publishes(leveret: TestBroker, channel: BlockingChannel) -> None:
    channel.basic_publish("", "orders", b"17")
    channel.basic_publish("amq.topic", "paid", b"18")
    assert [message.body for message in leveret.published(exchange="")] == [b"17"]
    assert [message.body for message in leveret.published(routing_key="paid")] == [b"18"]
    assert [message.body for message in leveret.published(queue="orders")] == [b"17"]
    assert leveret.published(vhost="other") == []


def test_a_refused_control_gives_the_reason(leveret: TestBroker) -> None:
    with pytest.raises(TestError, match="at most 100 years"):
        leveret.advance(timedelta(days=200 * 365))
    with pytest.raises(TestError, match="consumer_wait_ms must be at most"):
        leveret.advance(1, consumer_wait=601)
    with pytest.raises(TestError, match="timeout_ms must be at most"):
        leveret.idle(timeout=601)
    with pytest.raises(ValueError, match="span must not be negative"):
        leveret.advance(-1)


def test_threads_can_share_a_broker(leveret: TestBroker) -> None:
    leveret.freeze()
    start = leveret.now()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(leveret.advance, [1] * 40))
    assert leveret.now() - start == timedelta(seconds=40)
