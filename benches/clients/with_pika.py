"""Publishes COUNT messages of 1 KiB with pika, and then consumes and acks each: with_pika.py URL COUNT."""

import sys

import pika


def main(url: str, count: int) -> None:
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        body = bytes(1024)
        for _ in range(count):
            channel.basic_publish("", queue, body)
        channel.basic_qos(prefetch_count=100)
        for delivery, _, _ in channel.consume(queue):
            channel.basic_ack(delivery.delivery_tag)
            if delivery.delivery_tag == count:
                break


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
