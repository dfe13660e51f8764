"""The client of the routes under /api/test."""

from __future__ import annotations

import json
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Any, Union
from urllib.parse import unquote_to_bytes, urlsplit

from ._error import TestError
from ._process import BrokerProcess
from ._published import PublishedMessage, parse_message, parse_time

if TYPE_CHECKING:
    from typing_extensions import Self

SettingValue = Union[str, int, float, bool, os.PathLike[str], Sequence[str]]
Settings = Mapping[str, SettingValue]
"""Named as in the configuration file."""
Definitions = Union[str, os.PathLike[str], Mapping[str, Any]]
"""The path of a file or a folder, or the content of such a file."""


class TestBroker:
    """The real broker, on free loopback ports and with nothing left behind. Any thread may call its methods.

    The constructor returns once clients can connect. The broker runs until `stop`, the end of a `with` block or the
    end of this process. Its URLs and ports stay the same through crashes and resets.
    """

    __test__ = False

    amqp_url: str
    """A URL for AMQP clients, with the user, the password and the virtual host."""
    http_url: str
    """The root URL of the HTTP API, such as `http://127.0.0.1:40123`."""
    amqp_port: int
    http_port: int

    def __init__(self, *, settings: Settings | None = None, definitions: Definitions | None = None) -> None:
        flags = [f"--set={name}={_setting_text(value)}" for name, value in (settings or {}).items()]
        if isinstance(definitions, (str, os.PathLike)):
            flags.append(f"--load-definitions={os.fspath(definitions)}")
            definitions = None
        self._process = BrokerProcess(flags, definitions)
        self._is_stopped = False
        addresses = self._process.addresses
        self.amqp_url = addresses["amqp_url"]
        self.http_url = addresses["http_url"]
        self.amqp_port = addresses["amqp_port"]
        self.http_port = addresses["http_port"]
        url = urlsplit(self.amqp_url)
        self._authorization = "Basic " + b64encode(unquote_to_bytes(f"{url.username}:{url.password}")).decode()

    def port_of(self, setting: str) -> int:
        """The port that `mqtt_port`, `stomp_port`, `web_mqtt_port` or `web_stomp_port` has got. Set it to 0 first."""
        port = self._process.addresses.get(setting)
        if not isinstance(port, int):
            raise TestError(f"the broker has no {setting}; add it to the settings, with the value 0")
        return port

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<TestBroker {self.amqp_url}>"

    def advance(self, span: timedelta | float, *, consumer_wait: timedelta | float | None = None) -> None:
        """Skips `span`, and returns when everything that falls due in it has happened, in order.

        At each step, consumers get up to `consumer_wait` of real time (50 ms by default) to settle what they hold.
        Give a consumer on another thread several seconds, and one call runs a whole ladder of retries. Numbers are
        seconds.
        """
        self._control(
            "clock", advance_ms=_millis("span", span), consumer_wait_ms=_millis("consumer_wait", consumer_wait)
        )

    def freeze(self) -> None:
        """Stops the clock, so that only `advance` moves it."""
        self._control("clock", frozen=True)

    def unfreeze(self) -> None:
        """Lets the clock run with real time again."""
        self._control("clock", frozen=False)

    def now(self) -> datetime:
        """The broker's time in UTC, which is ahead of the real one by all that has been skipped."""
        return parse_time(self._control("clock")["now_ms"])

    def nack(
        self,
        *,
        queue: str | None = None,
        exchange: str | None = None,
        vhost: str | None = None,
        count: int | None = None,
    ) -> None:
        """Nacks the next `count` publishes that match, or all of them. They reach no queue."""
        self._control("faults", kind="nack", queue=queue, exchange=exchange, vhost=vhost, count=count)

    def lose_confirm(
        self,
        *,
        queue: str | None = None,
        exchange: str | None = None,
        vhost: str | None = None,
        count: int | None = None,
    ) -> None:
        """Stores the next `count` publishes that match, or all of them, and cuts the connection before each confirm."""
        self._control("faults", kind="lose-confirm", queue=queue, exchange=exchange, vhost=vhost, count=count)

    def redeliver(
        self,
        *,
        queue: str | None = None,
        exchange: str | None = None,
        vhost: str | None = None,
        count: int | None = None,
    ) -> None:
        """Loses the next `count` acks that match, so their messages come again. With no count, each comes twice."""
        self._control("faults", kind="redeliver", queue=queue, exchange=exchange, vhost=vhost, count=count)

    def cut(
        self,
        *,
        queue: str | None = None,
        exchange: str | None = None,
        vhost: str | None = None,
        count: int | None = None,
    ) -> int:
        """Drops the open connections that match, or the oldest `count` of them. Returns how many it dropped."""
        answer = self._control("faults", kind="cut", queue=queue, exchange=exchange, vhost=vhost, count=count)
        return int(answer["connections_cut"])

    def block(self) -> None:
        """Raises the memory alarm, which blocks publishers."""
        self._control("faults", kind="block")

    def unblock(self) -> None:
        """Clears the memory alarm."""
        self._control("faults", kind="unblock")

    def clear_faults(self) -> None:
        """Disarms every fault, and clears the alarm."""
        self._control("faults", kind="clear")

    def crash(self) -> None:
        """Drops every connection, and starts again with only what a real crash keeps."""
        self._control("crash")

    def reset(self) -> None:
        """Drops every connection, and goes back to the state at the start."""
        self._control("reset")

    def idle(self, timeout: timedelta | float | None = None) -> None:
        """Returns when no message is ready for a consumer or unacknowledged.

        After `timeout` (5 seconds by default) it raises a `TestError` that says what is in the way.
        """
        self._control("idle", timeout_ms=_millis("timeout", timeout))

    def published(
        self,
        *,
        exchange: str | None = None,
        routing_key: str | None = None,
        queue: str | None = None,
        vhost: str | None = None,
    ) -> list[PublishedMessage]:
        """The latest messages that clients have published, oldest first."""
        answer = self._control("publishes", exchange=exchange, routing_key=routing_key, queue=queue, vhost=vhost)
        return [parse_message(record) for record in answer["publishes"]]

    def log(self) -> str:
        """What the broker has written to stderr. The setting `log_level` decides how much that is."""
        return self._process.log()

    def stop(self) -> None:
        """Ends the broker, and returns once its ports are closed. A second call does nothing."""
        self._is_stopped = True
        self._process.stop()

    def _control(self, route: str, **fields: object) -> Any:
        # Another broker may have the port by now.
        if self._is_stopped:
            raise TestError("the broker has been stopped")
        request = json.dumps({name: value for name, value in fields.items() if value is not None}).encode()
        headers = {"Authorization": self._authorization, "Content-Type": "application/json"}
        # Unlike urllib, this uses no proxy. The broker bounds its own waits, so there is no timeout.
        try:
            with closing(HTTPConnection(urlsplit(self.http_url).netloc, timeout=None)) as connection:
                connection.request("POST", f"/api/test/{route}", request, headers)
                response = connection.getresponse()
                body = response.read()
        except (OSError, HTTPException) as error:
            raise self._process.error(f"the broker did not answer: {error}") from error
        if response.status != 200:
            raise TestError(_reason(response.status, body))
        return json.loads(body)


def _reason(status: int, body: bytes) -> str:
    try:
        return str(json.loads(body)["reason"])
    except (KeyError, TypeError, ValueError):
        return f"the broker answered {status}: {body.decode(errors='replace')}"


def _millis(name: str, span: timedelta | float | None) -> int | None:
    if span is None:
        return None
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds < 0:
        raise ValueError(f"{name} must not be negative")
    return round(seconds * 1000)


def _setting_text(value: SettingValue) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fspath(value)
    if isinstance(value, Sequence):
        return ",".join(map(str, value))
    return json.dumps(value)
