"""The scenarios, in suites. Each is a few runs of leveret-perf."""

import json
import signal
import statistics
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from brokers import PATIENCE_SECONDS, Failed, Leveret, LeveretCluster, Unavailable
from trial import Metric, Scenario, Trial

MB = 1e6
ACKED = "--ack each --prefetch 1000"
QUORUM = "--queue-arg x-queue-type=quorum"
FILL = "--consumers 0 --size 128 --persistent --confirm 1000"
DRAIN = f"--producers 0 {ACKED}"
NO_TRAFFIC = "--producers 0 --consumers 0"
HEADERS = "--header age=30 --header region=eu --header 'kind=order-{n%100}'"


def durable(unconfirmed: int) -> str:
    return f"--size 1KiB --persistent --confirm {unconfirmed} {ACKED}"


DURABLE = durable(1000)


def named() -> str:
    """The flag that lets several runs share their queues."""
    return f"--name bench-{uuid.uuid4().hex[:8]}"


def throughput(name: str, label: str, flags: str, unit: str = "messages/s") -> Scenario:
    return Scenario(name, [Metric(label, unit)], lambda trial: [trial.rate(flags)])


def median_time(name: str, label: str, flags: str, latency: str) -> Scenario:
    return Scenario(name, [Metric(label, "median µs", True)], lambda trial: [trial.timed(flags)[latency]["p50"]])


def share(name: str, label: str, base: str, changed: str, *, leveret_only: bool = False) -> Scenario:
    """The rate of one load as a share of another's."""

    def measure(trial: Trial) -> list[float]:
        return [100 * trial.rate(changed) / trial.rate(base)]

    return Scenario(name, [Metric(label, "% of the rate")], measure, leveret_only=leveret_only)


def tenfold(name: str, what: str, count: int, flags: Callable[[int], str]) -> Scenario:
    return share(name, f"{count * 10:,} {what}, against {count:,}", flags(count), flags(count * 10))


def topic_flags(bindings: int) -> str:
    keys = f"--binding-key 'orders.{{n%{bindings}}}.*.#' --routing-key 'orders.{{n%{bindings}}}.{{n%1000000}}.new'"
    return f"--size 128 --exchange-type topic --bindings {bindings} {keys}"


def topic(trial: Trial) -> list[float]:
    return [trial.rate(topic_flags(trial.count(10_000)))]


def fill_and_drain(trial: Trial, messages: int) -> list[float]:
    """The rate of filling, the rate of draining, and the resident megabytes in between."""
    backlog = f"{named()} --messages {messages}"
    try:
        filled = trial.run(f"{backlog} {FILL} --keep")
        resident = settled_memory(trial) / MB
        return [filled["publish_rate"], trial.run(f"{backlog} {DRAIN}")["receive_rate"], resident]
    finally:
        # This deletes the queue, which a failed fill would leave behind.
        trial.run(f"{backlog} {NO_TRAFFIC}")


def settled_memory(trial: Trial, field: str = "VmRSS") -> float:
    time.sleep(1)
    return trial.broker.memory(field)


def backlog(trial: Trial) -> list[float]:
    return fill_and_drain(trial, trial.count(2_000_000, 400_000))


def shovel(trial: Trial, messages: int, flags: str) -> list[float]:
    """The rate at which a shovel moves a backlog to a second broker, and the first one's peak of anonymous MB."""
    name = f"bench-{uuid.uuid4().hex[:8]}"
    queue = f"--name {name} {flags}"
    with trial.broker.second() as second:
        far = replace(trial, broker=second)
        value = {"src-uri": "amqp://", "src-queue": f"{name}-0", "src-delete-after": messages}
        value |= {"dest-uri": second.urls[0], "dest-queue": f"{name}-0", "ack-mode": "on-confirm"}
        try:
            far.run(f"{queue} {NO_TRAFFIC} --keep")
            trial.run(f"{queue} --consumers 0 --persistent --confirm 1000 --messages {messages} --keep")
            peak, began = settled_memory(trial, "RssAnon"), time.perf_counter()
            trial.broker.manage("PUT", f"parameters/shovel/%2F/{name}", {"value": value})
            while name.encode() in trial.broker.manage("GET", "parameters/shovel"):
                if time.perf_counter() - began > trial.limit_seconds:
                    trial.broker.manage("DELETE", f"parameters/shovel/%2F/{name}")
                    raise Failed(f"the shovel took over {trial.limit_seconds:g} s")
                peak = max(peak, trial.broker.memory("RssAnon"))
                time.sleep(max(0.01, (time.perf_counter() - began) / 100))
            rate = messages / (time.perf_counter() - began)
            # This fails unless each message arrived once, and in order.
            far.run(f"{queue} {DRAIN} --messages {messages}")
            return [rate, peak / MB]
        finally:
            for end in (trial, far):
                end.run(f"{queue} {NO_TRAFFIC}")


def shovel_rate(name: str, label: str, flags: str) -> Scenario:
    def measure(trial: Trial) -> list[float]:
        return shovel(trial, trial.count(500_000, 100_000), flags)[:1]

    return Scenario(name, [Metric(label, "messages/s")], measure)


def shovel_memory(trial: Trial) -> list[float]:
    return [shovel(trial, trial.count(messages), "--size 128")[1] for messages in (1_000_000, 10_000_000)]


def idle_connections(trial: Trial) -> list[float]:
    count, before = trial.count(5000), trial.broker.memory()
    with trial.holding(f"{NO_TRAFFIC} --idle-connections {count}"):
        return [(settled_memory(trial) - before) / count / 1000]


def declares(trial: Trial) -> list[float]:
    count = trial.count(10_000, 2000)
    before = trial.broker.memory()
    with trial.holding(f"{NO_TRAFFIC} --queues {count} --exchange-type direct") as result:
        return [(settled_memory(trial) - before) / count / 1000, result["declare_rate"]]


def memory_and_restart(trial: Trial, flags: str) -> list[float]:
    trial.run(f"--keep {FILL} --messages {trial.count(10_000_000)} {flags}")
    return [settled_memory(trial, "RssAnon") / MB, trial.broker.restart() * 1000]


def big_backlog(trial: Trial) -> list[float]:
    name = named()
    figures = memory_and_restart(trial, name)
    # A restart counts only if the messages are there after it.
    trial.run(f"{name} {DRAIN} --messages {trial.count(10_000)}")
    return figures


def scheduled(trial: Trial) -> list[float]:
    return memory_and_restart(trial, f"{named()} --delay 1day")


def lateness(trial: Trial) -> list[float]:
    """leveret-perf fails the run if any message comes early."""
    late = trial.timed(f"--rate 10000 --delay 1s --size 128 --persistent --confirm 1000 {ACKED}")["latency_us"]
    return [late["p50"] / 1000, late["p99"] / 1000]


def filtering_consumer(trial: Trial) -> list[float]:
    messages = trial.count(10_000) * 100

    def seconds_to_drain(wanted: int, flags: str) -> float:
        name = named()
        trial.run(f"{name} --keep {FILL} --messages {messages} --header 'part={{n%100}}'")
        return float(trial.run(f"{name} {DRAIN} --messages {wanted} {flags}")["seconds"])

    selecting = seconds_to_drain(messages // 100, "--consumer-arg 'x-filter-jms-selector=part = 7'")
    # The selector holds for every message in consumer 0, and for none in consumer 1.
    everything_or_nothing = "--consumer-arg 'x-filter-jms-selector={n%2} = 0 OR part < 0'"
    alone = seconds_to_drain(messages, "")
    beside = seconds_to_drain(messages, f"--consumers 2 {everything_or_nothing}")
    return [selecting * 1000, 100 * alone / beside]


def delivery_rate(trial: Trial) -> list[float]:
    """The deliveries of 50 consumers as a share of what the rate allows. The first interval's share goes at once."""

    def share_of(rate: int) -> float:
        queue = f"{named()} --queue-arg x-delivery-rate={rate} --messages {rate * 11}"
        trial.run(f"{queue} --keep {FILL}")
        drained = trial.run(f"{queue} --producers 0 --consumers 50 --ack each --prefetch 10")
        return 100 * 10 / float(drained["seconds"])

    return [share_of(100), share_of(10_000)]


def quiet_tenant(trial: Trial) -> list[float]:
    """The waits of one group's messages, alone and then behind the backlog of another that is at its rate."""
    limits = "--queue-arg x-message-groups=true --queue-arg x-group-rate=2000 --queue-arg x-group-concurrency=10"
    load = f"--size 100 --persistent --confirm 1000 {limits} --header x-group-id=quiet --rate 500"
    workers = "--consumers 50 --ack each --prefetch 10 --ignore-others"

    def waits(flood: int) -> list[float]:
        name = named()
        if flood:
            trial.run(f"{name} {limits} --keep {FILL} --messages {flood} --header x-group-id=flood")
        latency = trial.timed(f"{name} {load} {workers}")["latency_us"]
        return [latency["p50"], latency["p99"]]

    return [*waits(0), *waits(trial.count(100_000)), *waits(trial.count(1_000_000))]


def group_memory(trial: Trial) -> list[float]:
    """A million groups with a rate pass through one queue."""
    before, count = trial.broker.memory("RssAnon"), trial.count(1_000_000)
    limits = "--queue-arg x-message-groups=true --queue-arg x-group-rate=1 --header 'x-group-id={n}'"
    with trial.holding(f"{WORKERS} --messages {count} {limits}"):
        time.sleep(5)
        return [(trial.broker.memory("RssAnon") - before) / MB]


def deduplication(trial: Trial) -> list[float]:
    window = trial.count(1_000_000)
    load = f"{DURABLE} --messages {window * 2} --header 'x-deduplication-header={{n}}'"
    remembering = trial.run(f"{load} --queue-arg x-message-deduplication=true --queue-arg x-cache-size={window}")
    return [100 * remembering["receive_rate"] / trial.run(load)["receive_rate"]]


def tenfold_backlog(trial: Trial) -> list[float]:
    small, large = (fill_and_drain(trial, trial.count(size)) for size in (500_000, 5_000_000))
    return [100 * large[0] / small[0], 100 * large[1] / small[1]]


def idle_cpu(trial: Trial) -> list[float]:
    count, seconds = trial.count(10_000), 5
    with trial.holding(f"{NO_TRAFFIC} --queues {count} --idle-connections {count}"):
        time.sleep(1)
        before = trial.broker.cpu_seconds()
        time.sleep(seconds)
        return [100 * (trial.broker.cpu_seconds() - before) / seconds]


def burst(trial: Trial) -> list[float]:
    before, load = trial.broker.memory(), f"{named()} --messages {trial.count(500_000)} --size 1KiB"
    trial.run(f"{load} --consumers 0 --keep")
    with trial.holding(f"{load} {DRAIN}"):
        time.sleep(5)
        return [(trial.broker.memory() - before) / MB]


def half_rate(trial: Trial) -> list[float]:
    load = f"--size 1KiB {ACKED}"
    return [trial.timed(f"{load} --rate {trial.rate(load) / 2:.0f}")["latency_us"]["p99"]]


def listing(trial: Trial) -> list[float]:
    count, load = trial.count(10_000), f"--size 1KiB {ACKED} --rate 10000"

    def milliseconds(path: str) -> float:
        began = time.perf_counter()
        trial.broker.manage("GET", path)
        return (time.perf_counter() - began) * 1000

    with trial.holding(f"{NO_TRAFFIC} --queues {count}"), ThreadPoolExecutor() as pool:
        if len(json.loads(trial.broker.manage("GET", "queues"))) < count:
            raise Failed("the list lacks some of the queues")
        paths = ("queues", "queues?columns=name,messages", "queues?page=1&sort=messages")
        times = [statistics.median(milliseconds(path) for _ in range(5)) for path in paths]
        quiet, traffic = trial.timed(load), pool.submit(trial.timed, load)
        while not traffic.done():
            milliseconds("queues")
        return [*times, quiet["latency_us"]["p99"], traffic.result()["latency_us"]["p99"]]


def permissions(trial: Trial) -> list[float]:
    def rate(pattern: str) -> float:
        trial.broker.manage("PUT", "permissions/%2F/guest", dict.fromkeys(("configure", "write", "read"), pattern))
        return trial.rate("--size 128 --exchange-type direct")

    # In this order, neither gains from a broker that has warmed up.
    restricted, unrestricted = r"^(?!private\.)[\w.-]+$", ".*"
    rates = [rate(pattern) for pattern in (restricted, unrestricted, unrestricted, restricted)]
    return [100 * (rates[0] + rates[3]) / (rates[1] + rates[2])]


def seconds_to_confirm(trial: Trial, flags: str, began: float) -> float:
    """Connects again and again, as a client would, until a persistent message is confirmed."""
    while True:
        try:
            trial.run(f"{flags} --keep {FILL} --messages 1")
        except Failed:
            if time.perf_counter() - began > PATIENCE_SECONDS:
                raise
        else:
            return time.perf_counter() - began


def cluster_of(trial: Trial) -> LeveretCluster:
    if not isinstance(trial.broker, LeveretCluster) or len(trial.broker.nodes) < 3:
        raise Unavailable("needs --nodes 3 or more")
    return trial.broker


def confirmed_rate(name: str, where: str, position: int, unconfirmed: int = 1000) -> Scenario:
    """`position` counts from the leader. A quorum queue of RabbitMQ's is led by the node that it was declared on."""

    def measure(trial: Trial) -> list[float]:
        broker, queue = trial.broker, f"{named()} {QUORUM}"
        urls = [node.urls[0] for node in broker.roles()] if isinstance(broker, LeveretCluster) else broker.urls
        if len(urls) < 2:
            raise Unavailable("needs a cluster")
        replace(trial, urls=urls[:1]).run(f"{queue} {NO_TRAFFIC} --keep")
        load = f"{queue} {durable(unconfirmed)}"
        return [replace(trial, urls=[urls[position]]).timed(load)["publish_rate"]]

    title = f"Quorum queue, 1 KiB, up to {unconfirmed:,} unconfirmed, clients on {where}"
    return Scenario(name, [Metric(title, "messages/s")], measure)


def pause(name: str, event: str, change_leader: Callable[[LeveretCluster, Leveret, Leveret], object]) -> Scenario:
    """The slowest confirm for clients of a follower that stays up. It fails if they are closed or miss a message."""

    def milliseconds(trial: Trial, load: str) -> float:
        cluster = cluster_of(trial)
        leader, successor, home, *_ = cluster.roles()
        clients = replace(trial, urls=home.urls, seconds=max(trial.seconds, 2))
        with ThreadPoolExecutor() as pool:
            running = pool.submit(clients.timed, f"{DURABLE} {QUORUM} {load}")
            while not running.done() and not has_consumer(leader):
                time.sleep(0.02)
            time.sleep(clients.seconds / 3)
            if running.done():
                running.result()
                raise Failed("the load ended before the change of leader")
            change_leader(cluster, leader, successor)
            return float(running.result()["confirm_latency_us"]["max"]) / 1000

    def measure(trial: Trial) -> list[float]:
        light = milliseconds(trial, "--rate 1000")
        trial.broker.start_empty()
        return [light, milliseconds(trial, "")]

    loads = ("at 1,000 messages/s", "under full load")
    metrics = [Metric(f"The longest wait for a confirm at {event}, {load}", "ms", True) for load in loads]
    return Scenario(name, metrics, measure, leveret_only=True)


def has_consumer(node: Leveret) -> bool:
    return bool(json.loads(node.manage("GET", "consumers")))


def hand_over(cluster: LeveretCluster, leader: Leveret, successor: Leveret) -> None:
    cluster.control(leader, "transfer_leadership", successor.directory.name)


def failover(trial: Trial) -> list[float]:
    cluster, name, messages = cluster_of(trial), named(), trial.count(10_000_000)
    trial.run(f"{name} --keep {FILL} --messages {messages}")
    leader, *others = cluster.roles()
    cluster.urls, began = [node.urls[0] for node in others], time.perf_counter()
    leader.stop(signal.SIGKILL)
    outage = seconds_to_confirm(trial, name, began)

    leader.start_empty()
    began, peak = time.perf_counter(), 0.0
    with ThreadPoolExecutor() as pool:
        joining = pool.submit(cluster.join, leader, others[0])
        serving = pool.submit(trial.timed, f"{DURABLE} --rate 1000")
        while not joining.done():
            peak = max(peak, *(node.memory("RssAnon") for node in cluster.nodes))
            time.sleep(0.02)
        joining.result()
        catching_up = time.perf_counter() - began
        slowest = serving.result()["confirm_latency_us"]["max"]

    # Both count only if the node that came last has every message.
    cluster.control(leader, "transfer_leadership", leader.directory.name)
    if (kept := sum(queue["messages"] for queue in json.loads(leader.manage("GET", "queues")))) <= messages:
        raise Failed(f"{kept} messages are left of {messages + 1}")
    return [outage * 1000, catching_up, peak / MB, slowest / 1000]


def held(what: str) -> list[Metric]:
    return [Metric(f"Holding 10 million {what}", "anonymous MB", True), Metric("Restarting with them", "ms", True)]


SMALL = throughput("small", "1 producer, 1 consumer, 16 B, auto-ack", "")
EACH_ACKED = throughput("acked", "1 KiB, prefetch 1,000, each acked", f"--size 1KiB {ACKED}")

SPEED = [
    SMALL,
    EACH_ACKED,
    throughput("quorum", "The same, persistent, quorum queue, up to 1,000 unconfirmed", f"{DURABLE} {QUORUM}"),
    throughput(
        "fanout",
        "Fanout to 10 queues, 128 B",
        "--size 128 --exchange-type fanout --queues 10 --consumers 10",
        "deliveries/s",
    ),
    Scenario(
        "topic", [Metric("Topic, 10,000 wildcard bindings, a million keys, 128 B", "messages/s")], topic, slow=True
    ),
    throughput(
        "many",
        "50 producers, queues and consumers, 128 B",
        # RabbitMQ takes over 30 s for what 50 sockets hold.
        "--size 128 --producers 50 --queues 50 --consumers 50 --timeout 2min",
    ),
    throughput("large", "1 MiB messages", "--size 1MiB"),
    median_time("request-reply", "Request and reply, one at a time", "--request-reply", "latency_us"),
    median_time(
        "confirm",
        "One persistent 1 KiB confirm at a time, quorum queue",
        f"--size 1KiB --persistent --confirm 1 --consumers 0 {QUORUM}",
        "confirm_latency_us",
    ),
    Scenario(
        "backlog",
        [
            Metric("Filling a backlog of 2 million persistent 128 B, with confirms", "messages/s"),
            Metric("Draining it, with acks", "messages/s"),
            Metric("Holding it", "resident MB", True),
        ],
        backlog,
        slow=True,
        reads_memory=True,
    ),
    Scenario(
        "connections",
        [Metric("5,000 idle connections with a channel each", "KB each", True)],
        idle_connections,
        slow=True,
        reads_memory=True,
    ),
    Scenario(
        "declares",
        [
            Metric("Holding 10,000 durable, bound queues", "KB each", True),
            Metric("Declaring and binding them one by one", "queues/s"),
        ],
        declares,
        slow=True,
        reads_memory=True,
    ),
    Scenario(
        "start",
        [Metric("Start on an empty directory", "ms to first handshake", True)],
        lambda trial: [trial.broker.start_empty() * 1000],
        slow=True,
    ),
]

BASICS = [
    SMALL,
    EACH_ACKED,
    throughput("durable", "1 KiB, persistent, classic queue, up to 1,000 unconfirmed", DURABLE),
    Scenario("big-backlog", held("persistent 128 B"), big_backlog, leveret_only=True),
]

SELECTOR = "--binding-arg \"x-filter-jms-selector=age > 18 AND region IN ('eu', 'us') AND kind LIKE 'order%'\""
ROUTED = f"--size 1KiB {ACKED} --exchange-type direct {HEADERS}"
WORKERS = "--size 128 --consumers 50 --ack each --prefetch 100 --confirm 1000"

FEATURES = [
    Scenario("scheduled", held("scheduled 128 B"), scheduled, leveret_only=True),
    Scenario(
        "lateness",
        [Metric("Lateness with 10,000 due each second", unit, True) for unit in ("median ms", "p99 ms")],
        lateness,
        leveret_only=True,
    ),
    share(
        "selector",
        "A three-term selector on a binding, against none",
        ROUTED,
        f"{ROUTED} {SELECTOR}",
        leveret_only=True,
    ),
    Scenario(
        "filtering-consumer",
        [
            Metric("Selecting 1% of a backlog of a million", "ms", True),
            Metric("Draining it beside a consumer that selects nothing, against alone", "% of the rate"),
        ],
        filtering_consumer,
        leveret_only=True,
    ),
    share(
        "groups",
        "10,000 groups over 50 consumers, against no groups",
        f"{WORKERS} --header 'x-group-id={{n%10000}}'",
        f"{WORKERS} --groups 10000",
        leveret_only=True,
    ),
    Scenario(
        "delivery-rate",
        [Metric(f"A rate of {rate:,} a second over 50 consumers", "% of that rate") for rate in (100, 10_000)],
        delivery_rate,
        leveret_only=True,
    ),
    Scenario(
        "quiet-tenant",
        [
            Metric(f"A quiet group's wait {when}", unit, True)
            for when in ("alone", "behind 100,000 of another", "behind a million")
            for unit in ("median µs", "p99 µs")
        ],
        quiet_tenant,
        leveret_only=True,
    ),
    Scenario(
        "group-memory",
        [Metric("5 s after a million groups with a rate have passed", "MB more", True)],
        group_memory,
        leveret_only=True,
    ),
    Scenario(
        "deduplication",
        [Metric("A window of a million deduplication keys, against none", "% of the rate")],
        deduplication,
        leveret_only=True,
    ),
]

OUTSTANDING = "--size 128 --unacked 100000"

SCALING = [
    tenfold("more-queues", "queues", 100, lambda count: f"--size 128 --queues {count}"),
    tenfold("more-bindings", "topic bindings", 1000, topic_flags),
    tenfold("more-consumers", "consumers", 10, lambda count: f"--size 128 {ACKED} --consumers {count}"),
    tenfold("more-unacked", "unacknowledged", 10_000, lambda count: f"--size 128 --ack each --unacked {count}"),
    Scenario(
        "more-backlog",
        [Metric(f"{verb} 5 million, against 500,000", "% of the rate") for verb in ("Filling", "Draining")],
        tenfold_backlog,
        slow=True,
    ),
    share(
        "random-acks",
        "Acks in random order with 100,000 outstanding, against in order",
        f"{OUTSTANDING} --ack each",
        f"{OUTSTANDING} --ack random",
    ),
    Scenario("idle-cpu", [Metric("10,000 idle queues and connections", "% of a core", True)], idle_cpu, slow=True),
    Scenario(
        "burst",
        [Metric("5 s after draining a burst of 500,000 of 1 KiB", "MB more than before", True)],
        burst,
        slow=True,
        reads_memory=True,
    ),
    Scenario("half-rate", [Metric("1 KiB, each acked, at half the top rate", "p99 µs", True)], half_rate),
]

MANAGEMENT = [
    Scenario(
        "listing",
        [
            Metric("Listing 10,000 queues", "ms", True),
            Metric("Listing two columns of them", "ms", True),
            Metric("Listing a page of them, sorted by depth", "ms", True),
            Metric("10,000 messages/s beside them", "p99 µs", True),
            Metric("The same while they are listed over and over", "p99 µs", True),
        ],
        listing,
        leveret_only=True,
    ),
    Scenario(
        "permissions",
        [Metric("Permissions with a look-ahead, against unrestricted ones", "% of the rate")],
        permissions,
        leveret_only=True,
    ),
]

CLUSTER = [
    confirmed_rate("on-leader", "the leader", 0),
    confirmed_rate("on-follower", "a follower", 1),
    confirmed_rate("on-leader-10k-unconfirmed", "the leader", 0, unconfirmed=10_000),
    confirmed_rate("on-follower-10k-unconfirmed", "a follower", 1, unconfirmed=10_000),
    throughput(
        "spread",
        "The same, with 3 producers and 3 consumers on all nodes",
        f"{DURABLE} {QUORUM} --producers 3 --consumers 3",
    ),
    median_time(
        "replicated-confirm",
        "One confirm at a time",
        f"--size 1KiB --persistent --confirm 1 --consumers 0 {QUORUM}",
        "confirm_latency_us",
    ),
    pause("hand-over-pause", "a hand-over", hand_over),
    pause("kill-pause", "a kill of the leader", lambda _cluster, leader, _successor: leader.stop(signal.SIGKILL)),
    Scenario(
        "failover",
        [
            Metric("The leader is killed with 10 million persistent 128 B queued", "ms to the next confirm", True),
            Metric("An empty node catches up with them", "s", True),
            Metric("The most that any node holds meanwhile", "anonymous MB", True),
            Metric("The slowest confirm meanwhile, at 1,000 a second", "ms", True),
        ],
        failover,
        leveret_only=True,
    ),
]

LINKS = [
    shovel_rate("shovel", "A shovel with confirms, persistent 1 KiB, quorum queues", f"--size 1KiB {QUORUM}"),
    shovel_rate("shovel-classic", "The same, classic queues", "--size 1KiB"),
    Scenario(
        "shovel-memory",
        [Metric(f"Shovelling a backlog of {size} million 128 B", "peak anonymous MB", True) for size in (1, 10)],
        shovel_memory,
        leveret_only=True,
    ),
]

AMQP_SUITES = {
    "speed": SPEED,
    "basics": BASICS,
    "features": FEATURES,
    "scaling": SCALING,
    "management": MANAGEMENT,
    "cluster": CLUSTER,
    "links": LINKS,
}
