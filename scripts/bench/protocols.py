"""The scenarios of AMQP 1.0, MQTT and STOMP."""

from scenarios import ACKED, DURABLE, NO_TRAFFIC, QUORUM, settled_memory
from trial import Metric, Scenario, Trial


def rate_via(scheme: str, name: str, label: str, flags: str) -> Scenario:
    def measure(trial: Trial) -> list[float]:
        return [trial.rate(f"--via {trial.broker.url_of(scheme)} {flags}")]

    return Scenario(f"{scheme}-{name}", [Metric(label, "messages/s")], measure)


def fan_out(qos: int, flags: str) -> Scenario:
    """It sends a fixed number, since a second of publishing would take minutes to deliver."""

    def measure(trial: Trial) -> list[float]:
        size = f"--consumers 1000 --messages {trial.count(5000, 1000)} --size 128"
        return [trial.run(f"--via {trial.broker.url_of('mqtt')} {size} {flags}")["receive_rate"]]

    label = f"MQTT, QoS {qos}, fan-out to 1,000 subscribers, 128 B"
    return Scenario(f"mqtt-fan-out-{qos}", [Metric(label, "deliveries/s")], measure)


def idle_connections(trial: Trial) -> list[float]:
    count, before = trial.count(10_000), trial.broker.memory()
    with trial.holding(f"--via {trial.broker.url_of('mqtt')} {NO_TRAFFIC} --idle-connections {count}"):
        return [(settled_memory(trial) - before) / count / 1000]


QOS_1 = f"--confirm 1000 {ACKED}"

PROTOCOLS = [
    rate_via("amqp10", "small", "AMQP 1.0, 16 B, settled when sent", "--size 16"),
    rate_via("amqp10", "durable", "AMQP 1.0, durable 1 KiB, quorum queue, each settled", f"{DURABLE} {QUORUM}"),
    rate_via("stomp", "small", "STOMP, 16 B, no acks", "--size 16"),
    rate_via("stomp", "durable", "STOMP, persistent 1 KiB, quorum queue, receipts and acks", f"{DURABLE} {QUORUM}"),
    rate_via("mqtt", "qos-0", "MQTT, QoS 0, 16 B", "--size 16 --allow-loss"),
    rate_via("mqtt", "qos-1", "MQTT, QoS 1, 128 B", f"--size 128 {QOS_1}"),
    rate_via("mqtt", "session", "MQTT, QoS 1, 128 B, to a persistent session", f"--size 128 --persistent {QOS_1}"),
    fan_out(0, "--allow-loss"),
    fan_out(1, QOS_1),
    Scenario(
        "mqtt-idle", [Metric("10,000 idle MQTT connections", "KB each", True)], idle_connections, reads_memory=True
    ),
]
