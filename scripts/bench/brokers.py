"""The brokers under test: how each is started, stopped and looked at through /proc."""

import base64
import json
import math
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import unquote, urlsplit

PATIENCE_SECONDS = 120


class Unavailable(Exception):
    """A scenario needs something of a broker that the command line did not give."""


class Failed(Exception):
    """A broker or the load generator did not do its part."""


def greets(url: str) -> bool:
    """Whether a broker answers the protocol header with a method frame. One without AMQP only has to accept."""
    parts = urlsplit(url)
    try:
        with socket.create_connection((parts.hostname, parts.port or 5672), timeout=5) as connection:
            if parts.scheme != "amqp":
                return True
            connection.sendall(b"AMQP\x00\x00\x09\x01")
            return connection.recv(4096).startswith(b"\x01")
    except OSError:
        return False


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def launch(command: list[str], url: str, log: Path) -> tuple[subprocess.Popen[bytes], float]:
    """Runs a command that starts a broker. Also returns the seconds until its first handshake."""
    with log.open("ab") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    while not greets(url):
        waited = time.perf_counter() - began
        if process.poll() or waited > PATIENCE_SECONDS:
            process.kill()
            raise Failed(f"{command[0]} did not start: {log.read_text(errors='replace')[-500:]}")
        # Asking less often as time passes keeps the error near 1% without taking the broker's CPU.
        time.sleep(max(0.0002, waited / 100))
    return process, time.perf_counter() - began


class Broker(ABC):
    name: str
    urls: list[str]
    api: str | None = None
    via: Sequence[str] = ()
    """The URLs of its other protocols."""

    def url_of(self, scheme: str) -> str:
        for url in self.via:
            if urlsplit(url).scheme == scheme:
                return url
        raise Unavailable(f"needs one broker's {scheme}:// URL, which --other-via names")

    @abstractmethod
    def pid(self) -> int | None:
        """The process whose memory and CPU time count. Without one they are NaN, which the table leaves blank."""

    @abstractmethod
    def start_empty(self) -> float:
        """Starts it anew with no data, and returns the seconds until its first handshake."""

    def restart(self) -> float:
        """Stops it, starts it on the same data, and returns the seconds until its first handshake."""
        raise Unavailable("only Leveret is restarted with its data")

    def second(self) -> AbstractContextManager["Broker"]:
        """Another broker of the same kind, for the far end of a link."""
        raise Unavailable("a cluster has no second broker")

    def with_tls(self) -> tuple[str, Path]:
        """Its amqps:// URL, and the authority of its certificate."""
        raise Unavailable("a cluster is not measured with TLS")

    def manage(self, method: str, path: str, body: object = None) -> bytes:
        """Sends a request to the management API, and returns the answer."""
        if self.api is None:
            raise Unavailable("needs the management API of one broker, which --other-api names")
        api = urlsplit(self.api)
        login = base64.b64encode(unquote(f"{api.username or 'guest'}:{api.password or 'guest'}").encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        with closing(HTTPConnection(api.hostname or "localhost", api.port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, f"/api/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise Failed(f"{method} {path} gave {response.status}: {response.read()!r}")
            return response.read()

    def memory(self, field: str = "VmRSS") -> float:
        """Bytes, by the name of a line of /proc/PID/status."""
        if (pid := self.pid()) is None:
            return math.nan
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))

    def cpu_seconds(self) -> float:
        if (pid := self.pid()) is None:
            return math.nan
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Leveret(Broker):
    """A Leveret with its default settings, and with AMQP, MQTT and STOMP on free loopback ports."""

    name = "Leveret"

    def __init__(self, binary: Path, directory: Path, flags: Sequence[str] = ()) -> None:
        self.flags = flags
        self.binary = binary
        self.directory = directory
        self.process: subprocess.Popen[bytes] | None = None

    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    def start_empty(self) -> float:
        self.stop()
        shutil.rmtree(self.directory / "data", ignore_errors=True)
        # Otherwise this run's first sync would pay for deleting the last run's files.
        os.sync()
        return self.restart()

    def restart(self) -> float:
        self.stop()
        port, http_port, mqtt_port, stomp_port = free_ports(4)
        self.urls, self.api = [f"amqp://127.0.0.1:{port}"], f"http://127.0.0.1:{http_port}"
        ports = {"amqp10": port, "mqtt": mqtt_port, "stomp": stomp_port}
        self.via = [f"{scheme}://127.0.0.1:{number}" for scheme, number in ports.items()]
        command = [str(self.binary), "--data-dir", str(self.directory / "data"), "--bind", "127.0.0.1"]
        command += ["--amqp-port", str(port), "--http-port", str(http_port), *self.flags]
        command += ["--mqtt-port", str(mqtt_port), "--stomp-port", str(stomp_port)]
        self.process, seconds = launch(command, self.urls[0], self.directory / "leveret.log")
        return seconds

    def with_tls(self) -> tuple[str, Path]:
        certificate, key, settings = (self.directory / name for name in ("tls.pem", "tls.key", "tls.toml"))
        make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
        make += " -addext basicConstraints=CA:FALSE"
        subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
        ports = dict(zip(("amqps_port", "https_port"), free_ports(2), strict=True))
        lines = {"tls_certificate": str(certificate), "tls_key": str(key), **ports}
        settings.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in lines.items()))
        usual, self.flags = self.flags, [*self.flags, "--config", str(settings)]
        try:
            self.restart()
        finally:
            self.flags = usual
        return f"amqps://127.0.0.1:{ports['amqps_port']}", certificate

    @contextmanager
    def second(self) -> Iterator[Broker]:
        second = Leveret(self.binary, self.directory / "second", self.flags)
        second.directory.mkdir(exist_ok=True)
        try:
            second.start_empty()
            yield second
        finally:
            second.stop()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(PATIENCE_SECONDS)
            self.process = None


class LeveretCluster(Broker):
    """Several Leverets, joined to the first, which therefore leads."""

    name = "Leveret"

    def __init__(self, binary: Path, directory: Path, size: int, first_port: int | None) -> None:
        secret = secrets.token_hex()
        self.nodes = []
        for number in range(size):
            name, port = f"node{number}", first_port + number if first_port else 0
            (directory / name).mkdir()
            settings = directory / f"{name}.toml"
            settings.write_text(f'cluster_secret = "{secret}"\ncluster_port = {port}\n')
            self.nodes.append(Leveret(binary, directory / name, ["--config", str(settings), "--node-name", name]))

    def pid(self) -> int | None:
        return self.nodes[0].pid()

    def start_empty(self) -> float:
        self.stop()
        seconds = max(node.start_empty() for node in self.nodes)
        for node in self.nodes[1:]:
            self.join(node, self.nodes[0])
        self.urls = [node.urls[0] for node in self.nodes]
        return seconds

    def join(self, node: Leveret, member: Leveret) -> None:
        """Returns once `node` has caught up and votes."""
        place = json.loads(member.manage("GET", f"nodes/{member.directory.name}"))
        self.control(node, "join_cluster", place["cluster_address"])

    def roles(self) -> list[Leveret]:
        """The leader, and then the others."""
        leader = json.loads(self.control(self.nodes[0], "cluster_status"))["leader"]
        return sorted(self.nodes, key=lambda node: node.directory.name != leader)

    @staticmethod
    def control(node: Leveret, *command: str) -> bytes:
        program = [str(node.binary.with_name("leveretctl")), "--data-dir", str(node.directory / "data")]
        return subprocess.check_output([*program, "--formatter", "json", *command], timeout=PATIENCE_SECONDS)

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()


@dataclass
class Other(Broker):
    """Any broker, known by its URLs and by the commands that the user gave for it."""

    name: str
    urls: list[str]
    pid_source: str | None
    start_command: str | None
    wipe_command: str | None
    log: Path
    api: str | None = None
    second_url: str | None = None
    authority: Path | None = None

    def with_tls(self) -> tuple[str, Path]:
        if self.authority is None:
            raise Unavailable("needs --other-ca")
        return self.url_of("amqps"), self.authority

    def second(self) -> AbstractContextManager[Broker]:
        if self.second_url is None:
            raise Unavailable("needs --other-second")
        return nullcontext(Other(self.name, [self.second_url], None, None, None, self.log))

    def pid(self) -> int | None:
        if self.pid_source is None:
            return None
        if self.pid_source.isdigit():
            return int(self.pid_source)
        return int(subprocess.check_output(shlex.split(self.pid_source), timeout=PATIENCE_SECONDS))

    def start_empty(self) -> float:
        if self.start_command is None or self.wipe_command is None:
            raise Unavailable("needs --other-start and --other-wipe")
        subprocess.run(shlex.split(self.wipe_command), check=True, capture_output=True, timeout=PATIENCE_SECONDS)
        if greets(self.urls[0]):
            raise Failed(f"{self.name} still answers after --other-wipe")
        os.sync()
        return launch(shlex.split(self.start_command), self.urls[0], self.log)[1]
