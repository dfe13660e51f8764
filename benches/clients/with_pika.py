"""Publishes COUNT messages of 1 KiB with pika, and then consumes and acks each: with_pika.py URL COUNT."""

import sys

import pika


def main(url: str, count: int) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        queue = "bench-pika"
        channel.queue_declare(queue, exclusive=True)
        body = bytes(1024)
        for _ in range(count):
            channel.basic_publish("", queue, body)
        channel.basic_qos(prefetch_count=100)
        for tag, _ in zip(range(1, count + 1), channel.consume(queue), strict=False):
            channel.basic_ack(tag)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
