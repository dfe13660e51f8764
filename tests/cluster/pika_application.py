"""An ordinary pika program, with no code to reconnect or retry. applications.rs runs it while it kills leaders.

It takes the broker's URL, prints a line after each cycle, and ends when its standard input is closed.
"""

import itertools
import select
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic

JOBS_PER_CYCLE = 5
REPLY_TO = "amq.rabbitmq.reply-to"
POLL_SECONDS = 0.05


def expect(body: bytes, number: int) -> None:
    if int(body) != number:
        raise AssertionError(f"expected message {number}, got {int(body)}")


class Server:
    """Takes jobs and answers requests, on a connection of its own."""

    def __init__(self, url: str) -> None:
        self.jobs_done = 0
        self.requests = itertools.count()
        self.stopping = threading.Event()
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        channel = self.connection.channel()
        channel.basic_qos(prefetch_count=2)
        channel.queue_declare("jobs", durable=True)
        channel.queue_declare("requests")
        channel.basic_consume("jobs", self.work)
        channel.basic_consume("requests", self.answer)

    def work(self, channel: BlockingChannel, job: Basic.Deliver, _: pika.BasicProperties, body: bytes) -> None:
        expect(body, self.jobs_done)
        assert job.delivery_tag is not None
        channel.basic_ack(job.delivery_tag)
        self.jobs_done += 1

    def answer(self, channel: BlockingChannel, call: Basic.Deliver, request: pika.BasicProperties, body: bytes) -> None:
        expect(body, next(self.requests))
        assert isinstance(request.reply_to, str) and call.delivery_tag is not None
        channel.basic_publish("", request.reply_to, body)
        channel.basic_ack(call.delivery_tag)

    def serve(self) -> None:
        while not self.stopping.is_set():
            self.connection.process_data_events(POLL_SECONDS)
        self.connection.close()


class Caller:
    """Publishes jobs and requests with confirms, and takes the replies."""

    def __init__(self, url: str, server_has_ended: Callable[[], bool]) -> None:
        self.server_has_ended = server_has_ended
        self.jobs_sent = 0
        self.replies = 0
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()
        self.addresses = [str(self.channel.queue_declare("", exclusive=True).method.queue), REPLY_TO]
        for address in self.addresses:
            self.channel.basic_consume(address, self.receive, auto_ack=True)

    def receive(self, _: BlockingChannel, __: Basic.Deliver, ___: pika.BasicProperties, body: bytes) -> None:
        expect(body, self.replies)
        self.replies += 1

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition() and not self.server_has_ended():
            self.connection.process_data_events(POLL_SECONDS)

    def call(self, address: str) -> None:
        number = self.replies
        self.channel.basic_publish("", "requests", str(number), pika.BasicProperties(reply_to=address), mandatory=True)
        self.wait_until(lambda: self.replies > number)

    def cycle(self, server: Server) -> None:
        for _ in range(JOBS_PER_CYCLE):
            persistent = pika.BasicProperties(delivery_mode=2)
            self.channel.basic_publish("", "jobs", str(self.jobs_sent), persistent, mandatory=True)
            self.jobs_sent += 1
        for address in self.addresses:
            self.call(address)
        self.wait_until(lambda: server.jobs_done == self.jobs_sent)


def main(url: str) -> None:
    server = Server(url)
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(server.serve)
        try:
            caller = Caller(url, serving.done)
            while not select.select([sys.stdin], [], [], 0)[0]:
                caller.cycle(server)
                if serving.done():
                    break
                print(caller.jobs_sent, flush=True)
            caller.connection.close()
        finally:
            server.stopping.set()
        serving.result()


if __name__ == "__main__":
    main(sys.argv[1])
