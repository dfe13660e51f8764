"""The broker's CPU time with real client libraries. Each publishes 1 KiB messages, and then consumes and acks them."""

import subprocess
from pathlib import Path

from brokers import Unavailable
from trial import Metric, Scenario, Trial

INSTALLED = Path(__file__).resolve().parents[2] / "target" / "bench-clients"


def cpu_time(name: str, label: str, program: str) -> Scenario:
    def measure(trial: Trial) -> list[float]:
        if not INSTALLED.exists():
            raise Unavailable("needs benches/clients/install")
        count, before = trial.count(50_000), trial.broker.cpu_seconds()
        command = [*program.split(), trial.broker.urls[0], str(count)]
        subprocess.run(command, cwd=INSTALLED, check=True, capture_output=True, timeout=trial.limit_seconds)
        return [(trial.broker.cpu_seconds() - before) / count * 1e6]

    return Scenario(name, [Metric(label, "CPU µs a message", True)], measure)


CLIENTS = [
    cpu_time("pika", "pika", "python/bin/python with_pika.py"),
    cpu_time("amqplib", "amqplib", "node with_amqplib.mjs"),
    cpu_time("lapin", "lapin", "./with_lapin"),
    cpu_time("java", "The Java client", "java -classpath .:* WithJava"),
]
