"""A work queue: each task goes to one worker, and returns if that worker fails."""

import os

import pika

connection = pika.BlockingConnection(pika.URLParameters(os.environ.get("AMQP_URL", "amqp://localhost")))
channel = connection.channel()
channel.queue_declare("tasks", durable=True)

# With confirms on, basic_publish returns once the task is on disk.
channel.confirm_delivery()
for task in (b"resize", b"encode", b"upload"):
    channel.basic_publish("", "tasks", task, pika.BasicProperties(delivery_mode=2))

# One worker takes a task and goes away without acknowledging it.
failing = connection.channel()
failing.basic_get("tasks")
failing.close()

worker = connection.channel()
worker.basic_qos(prefetch_count=1)
done: list[bytes] = []
for method, _, body in worker.consume("tasks", inactivity_timeout=10):
    assert method and method.delivery_tag and body, "no task came"
    done.append(body)
    worker.basic_ack(method.delivery_tag)
    if len(done) == 3:
        break

assert done == [b"resize", b"encode", b"upload"], done
channel.queue_delete("tasks")
connection.close()
