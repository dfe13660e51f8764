"""The broker's CPU time with real client libraries. Each publishes 1 KiB messages, and then consumes and acks them."""

import subprocess
import uuid
from collections.abc import Callable
from pathlib import Path

from brokers import Unavailable
from trial import Metric, Scenario, Trial

INSTALLED = Path(__file__).resolve().parents[2] / "target" / "bench-clients"

Commands = Callable[[str, int], list[list[str]]]
"""What to run for a URL and a number of messages."""


def program(*command: str) -> Commands:
    return lambda url, count: [[*command, url, str(count)]]


def perf_test(url: str, count: int) -> list[list[str]]:
    command = ["java", "-cp", "java/*", "com.rabbitmq.perf.PerfTest", "--uri", url, "--size", "1024"]
    command += ["--queue", f"bench-{uuid.uuid4().hex[:8]}"]
    return [
        [*command, "--consumers", "0", "--pmessages", str(count)],
        [*command, "--producers", "0", "--cmessages", str(count), "--qos", "100"],
    ]


def cpu_time(name: str, label: str, commands: Commands) -> Scenario:
    def measure(trial: Trial) -> list[float]:
        if not INSTALLED.exists():
            raise Unavailable("needs benches/clients/install")
        count, before = trial.count(100_000), trial.broker.cpu_seconds()
        for command in commands(trial.broker.urls[0], count):
            subprocess.run(command, cwd=INSTALLED, check=True, capture_output=True, timeout=trial.limit_seconds)
        return [(trial.broker.cpu_seconds() - before) / count * 1e6]

    return Scenario(name, [Metric(label, "CPU µs a message", True)], measure)


CLIENTS = [
    cpu_time("pika", "pika", program("python/bin/python", "with_pika.py")),
    cpu_time("amqplib", "amqplib", program("node", "with_amqplib.mjs")),
    cpu_time("lapin", "lapin", program("./with_lapin")),
    cpu_time("java", "The Java client", perf_test),
]
