"""What a scenario is, and what it works with: one broker and the load generator."""

import json
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brokers import Broker, Failed

Result = dict[str, Any]
"""The JSON that leveret-perf prints."""


@dataclass
class Trial:
    """One round of one scenario on one broker."""

    broker: Broker
    perf: Path
    seconds: float
    scale: float
    limit_seconds: float
    shorten: bool
    note: str = ""
    urls: Sequence[str] = ()
    """Where the clients connect, if not to each of the broker's nodes."""

    def count(self, full: int, shortened: int | None = None) -> int:
        """A size, scaled. `shortened` is for a broker that would take minutes over the full one."""
        if shortened is not None and self.shorten:
            self.note = f"at {shortened / full:.0%} of the size"
            full = shortened
        return max(1, round(full * self.scale))

    @contextmanager
    def holding(self, flags: str) -> Iterator[Result]:
        """Runs leveret-perf, and keeps its queues and idle connections for the length of the block."""
        urls = [f"--url={url}" for url in self.urls or self.broker.urls if url.startswith(("amqp:", "amqps:"))]
        command = [str(self.perf), "--quiet", "--hold", *urls, *shlex.split(flags)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
            # An interrupt lets it delete its queues. Each step of that has a timeout of its own.
            watchdog = threading.Timer(self.limit_seconds, process.send_signal, [signal.SIGINT])
            watchdog.start()
            try:
                if process.stdout and (line := process.stdout.readline()):
                    watchdog.cancel()
                    yield json.loads(line)
            finally:
                watchdog.cancel()
                errors = process.communicate()[1].strip()
        if process.returncode != 0:
            raise Failed(errors.replace("interrupted", f"took over {self.limit_seconds:g} s"))

    def run(self, flags: str) -> Result:
        with self.holding(flags) as result:
            return result

    def timed(self, flags: str) -> Result:
        return self.run(f"--time {self.seconds * 1000:.0f}ms {flags}")

    def rate(self, flags: str) -> float:
        """The deliveries a second of a timed run."""
        return float(self.timed(flags)["receive_rate"])


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    lower_is_better: bool = False


@dataclass(frozen=True)
class Scenario:
    name: str
    metrics: Sequence[Metric]
    measure: Callable[[Trial], Sequence[float]]
    """Gives a value for each metric."""
    slow: bool = False
    """The other broker gets one round."""
    reads_memory: bool = False
    """The other broker is started anew if it can be, so that earlier scenarios leave it no memory to reuse."""
    leveret_only: bool = False
