"""The loads of most applications: no batches, real headers, TLS, and declarations before each publish."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from scenarios import ACKED, QUORUM, named, throughput
from trial import Metric, Scenario, Trial

BARE = f"--size 1KiB {ACKED}"
HEADERS = {
    "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    "tracestate": "shop=t61rcWkgMzE",
    "tenant": "eu-shop-{n%100}",
    "event": "order.placed",
    "version": "3",
    "source": "checkout",
    "order": "A-{n%1000000}",
    "region": "eu-west",
    "locale": "en-GB",
    "attempt": "1",
    "express": "false",
    "sent_at": "1798884000000",
}
PROPERTIES = {
    "content_type": "application/json",
    "message_id": "6f1c0a52-5f0e-4d3b-9a37-0c5b8f2e41d7",
    "correlation_id": "b2d9e7c4-13a8-4f65-8e02-7d4c9a61f3b0",
}
REAL = " ".join(
    [BARE]
    + [f"--header '{name}={value}'" for name, value in HEADERS.items()]
    + [f"--property {name}={value}" for name, value in PROPERTIES.items()]
)


def prefetch_one(trial: Trial) -> list[float]:
    backlog = f"{named()} --messages {trial.count(100_000)} --size 1KiB"
    trial.run(f"{backlog} --consumers 0 --keep")
    return [trial.run(f"{backlog} --producers 0 --consumers 50 --ack each --prefetch 1")["receive_rate"]]


def tls(trial: Trial) -> list[float]:
    url, authority = trial.broker.with_tls()
    return [replace(trial, urls=[url]).rate(f"{BARE} --ca {authority}")]


def real_messages(trial: Trial) -> list[float]:
    def cpu_seconds_each(flags: str) -> float:
        before = trial.broker.cpu_seconds()
        received = float(trial.timed(flags)["received"])
        return (trial.broker.cpu_seconds() - before) / received

    # In this order, neither gains from a broker that has warmed up.
    costs = [cpu_seconds_each(flags) for flags in (BARE, REAL, REAL, BARE)]
    return [100 * (costs[1] + costs[2]) / (costs[0] + costs[3])]


def redeclaring(trial: Trial) -> list[float]:
    """The neighbour is held to one rate, so that it takes about the same share of the machine either way."""

    def rate_beside(flags: str) -> float:
        neighbour = replace(trial, seconds=trial.seconds + 1)
        with ThreadPoolExecutor() as pool:
            running = pool.submit(neighbour.timed, f"--exchange-type direct --rate 1000 {flags}")
            rate = trial.rate(BARE)
            running.result()
        return rate

    return [100 * rate_beside("--redeclare") / rate_beside("")]


EVERYDAY = [
    Scenario("prefetch-one", [Metric("50 consumers at prefetch 1, 1 KiB", "messages/s")], prefetch_one),
    throughput(
        "confirm-each",
        "100 publishers that wait for each confirm, persistent 1 KiB, 10 quorum queues",
        f"--size 1KiB --persistent --confirm 1 --producers 100 --queues 10 --consumers 10 {QUORUM}"
        " --ack each --prefetch 100",
    ),
    Scenario("tls", [Metric("1 KiB, prefetch 1,000, each acked, over TLS", "messages/s")], tls),
    Scenario(
        "real-messages",
        [Metric("A dozen headers, ids and a trace context, against none", "% of the CPU time", True)],
        real_messages,
    ),
    Scenario(
        "redeclaring",
        [Metric("Beside a client that declares before each publish, against one that does not", "% of the rate")],
        redeclaring,
    ),
]
