"""How the rate grows from one core to two.

Each core that the broker has also runs a load generator of its own, with queues of its own. So the generators take the
same share of the cores in both runs, and neither run is held back by them more than the other.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from brokers import Unavailable
from scenarios import ACKED
from trial import Metric, Scenario, Trial


@contextmanager
def confined_to(cores: Sequence[int]) -> Iterator[None]:
    """Confines the programs that this thread starts. Leveret makes a thread for each core that it may use."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def rate_on(trial: Trial, cores: Sequence[int], flags: str) -> float:
    def generate(core: int) -> float:
        with confined_to([core]):
            return trial.rate(flags)

    with confined_to(cores):
        trial.broker.start_empty()
    with ThreadPoolExecutor(len(cores)) as pool:
        return sum(pool.map(generate, cores))


def two_cores(name: str, load: str, flags: str) -> Scenario:
    def measure(trial: Trial) -> list[float]:
        cores = sorted(os.sched_getaffinity(0))[:2]
        if len(cores) < 2:
            raise Unavailable("needs two cores")
        return [rate_on(trial, cores, flags) / rate_on(trial, cores[:1], flags)]

    return Scenario(name, [Metric(f"Two cores against one, {load}", "times the rate")], measure, leveret_only=True)


CORES = [
    two_cores("two-cores", "128 B, each acked", f"--size 128 {ACKED}"),
    two_cores("two-cores-durable", "the same, persistent", f"--size 128 --persistent --confirm 10000 {ACKED}"),
]
