"""A recorded publish, as a test sees it."""

from __future__ import annotations

from base64 import b64decode
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Literal

PublishOutcome = Literal["routed", "unroutable", "held", "duplicate", "nacked"]


@dataclass(frozen=True)
class PublishedMessage:
    """A message that a client has published, and where it went."""

    vhost: str
    exchange: str
    """It is empty for the default exchange."""
    routing_key: str
    properties: dict[str, Any]
    """As the HTTP API shows them, such as `properties["message_id"]` and `properties["headers"]["tenant"]`."""
    body: bytes
    """At most the first MiB of the body."""
    body_size: int
    """The size of the whole body."""
    queues: list[str]
    """The queues that it was routed to, in order of name."""
    outcome: PublishOutcome
    """Whether those took it."""
    time: datetime
    """When it was published, by the broker's clock."""


def parse_message(record: dict[str, Any]) -> PublishedMessage:
    payload = record["payload"]
    return PublishedMessage(
        vhost=record["vhost"],
        exchange=record["exchange"],
        routing_key=record["routing_key"],
        properties=record["properties"],
        body=b64decode(payload) if record["payload_encoding"] == "base64" else payload.encode(),
        body_size=record["payload_bytes"],
        queues=record["queues"],
        outcome=record["outcome"],
        time=parse_time(record["time_ms"]),
    )


def parse_time(millis: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(milliseconds=millis)
