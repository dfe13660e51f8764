"""Half messages: an order is announced if and only if its SQLite transaction commits."""

import multiprocessing
import os
import sqlite3
import tempfile

import pika
from pika.adapters.blocking_connection import BlockingChannel


def connect() -> BlockingChannel:
    channel = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost"))).channel()
    channel.confirm_delivery()
    return channel


def send(channel: BlockingChannel, verb: str, order: str) -> None:
    headers = {"x-transaction": verb, "x-transaction-id": order}
    channel.basic_publish("shop", "", order, pika.BasicProperties(delivery_mode=2, headers=headers))


def place(path: str, order: str, dies: str) -> None:
    """The publisher. It dies at the named point, without a word to the broker."""
    channel, database = connect(), sqlite3.connect(path)
    with database:
        # Writing first holds the database's lock, so a check has to wait for this transaction's end.
        database.execute("INSERT INTO outcomes VALUES (?, 'commit')", [order])
        send(channel, "prepare", order)
        database.execute("INSERT INTO orders VALUES (?)", [order])
        if dies == "before the commit":
            os._exit(1)
    if dies == "after the commit":
        os._exit(1)
    send(channel, "commit", order)


def outcome(database: sqlite3.Connection, order: str) -> str:
    """Claims the id if no transaction has, so that none can commit after the answer 'rollback'."""
    with database:
        database.execute("INSERT OR IGNORE INTO outcomes VALUES (?, 'rollback')", [order])
    return str(database.execute("SELECT verb FROM outcomes WHERE id = ?", [order]).fetchone()[0])


def main(path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript("CREATE TABLE orders (id TEXT); CREATE TABLE outcomes (id TEXT PRIMARY KEY, verb TEXT)")
    channel = connect()
    for queue in ("shop.checks", "shipping"):
        channel.queue_declare(queue, durable=True)
    arguments = {"x-transaction-check-queue": "shop.checks", "x-transaction-timeout": 500}
    channel.exchange_declare("shop", "fanout", durable=True, arguments=arguments)
    channel.queue_bind("shipping", "shop")

    for order, dies in [("1", "never"), ("2", "before the commit"), ("3", "after the commit")]:
        publisher = multiprocessing.Process(target=place, args=(path, order, dies))
        publisher.start()
        publisher.join()

    # The broker asks about the two publishers that fell silent.
    silent = {"2", "3"}
    checks = channel.consume("shop.checks", auto_ack=True, inactivity_timeout=10)
    while silent:
        _, properties, _ = next(checks)
        assert properties and properties.headers, "no check came"
        order = str(properties.headers["x-transaction-id"])
        send(channel, outcome(database, order), order)
        silent.discard(order)

    announced = [body.decode() for body in iter(lambda: channel.basic_get("shipping", auto_ack=True)[2], None)]
    assert sorted(announced) == [row[0] for row in database.execute("SELECT id FROM orders")] == ["1", "3"], announced
    channel.exchange_delete("shop")
    for queue in ("shop.checks", "shipping"):
        channel.queue_delete(queue)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(os.path.join(directory, "shop.db"))
