import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ChannelClosedByBroker

from leveret import TestBroker, TestError

DEFINITIONS = {"queues": [{"vhost": "/", "name": "billing", "durable": True, "auto_delete": False, "arguments": {}}]}
COMMAND = Path(sys.executable).with_name("leveret")


def assert_has_definitions(broker: TestBroker) -> None:
    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url)) as connection:
        connection.channel().queue_declare("billing", passive=True)


def program(path: Path, script: str) -> str:
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("leveret_settings", [{"max_message_size": 1024}])
def test_the_fixture_takes_settings(channel: BlockingChannel) -> None:
    with pytest.raises(ChannelClosedByBroker, match="1024"):
        channel.basic_publish("", "orders", bytes(1025))


@pytest.mark.parametrize("leveret_definitions", [DEFINITIONS])
def test_the_fixture_takes_definitions_that_outlast_a_reset(leveret: TestBroker) -> None:
    assert_has_definitions(leveret)
    leveret.reset()
    assert_has_definitions(leveret)


@pytest.mark.parametrize("leveret_settings", [{"stomp_port": 0}])
def test_another_protocol_gets_a_port(leveret: TestBroker) -> None:
    with socket.create_connection(("127.0.0.1", leveret.port_of("stomp_port"))) as client:
        client.sendall(b"CONNECT\n\n\0")
        assert client.makefile("rb").readline() == b"CONNECTED\n"
    with pytest.raises(TestError, match="no mqtt_port"):
        leveret.port_of("mqtt_port")


def test_definitions_can_be_a_file(tmp_path: Path) -> None:
    path = tmp_path / "definitions.json"
    path.write_text(json.dumps(DEFINITIONS))
    with TestBroker(definitions=path) as broker:
        assert_has_definitions(broker)


def test_settings_can_be_lists_and_booleans() -> None:
    TestBroker(settings={"auth_mechanisms": ["PLAIN", "AMQPLAIN"], "prometheus_login": True}).stop()


def test_a_bad_setting_shows_what_the_broker_said() -> None:
    with pytest.raises(TestError, match="did not start\n.*heartbeat must be"):
        TestBroker(settings={"heartbeat": "often"})
    with pytest.raises(TestError, match="did you mean heartbeat"):
        TestBroker(settings={"hartbeat": 5})


def test_controls_log_in_as_the_default_user() -> None:
    with TestBroker(settings={"default_user": "ann@shop", "default_pass": "p:/ß%41"}) as broker:
        broker.idle()


def test_controls_use_no_proxy(leveret: TestBroker, monkeypatch: pytest.MonkeyPatch) -> None:
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        leveret.idle()


def test_stopping_closes_connections_and_refuses_controls() -> None:
    with TestBroker(settings={"handshake_timeout": "10m"}) as broker:
        assert broker.http_url == f"http://127.0.0.1:{broker.http_port}"
        client = socket.create_connection(("127.0.0.1", broker.amqp_port))
    with client, suppress(ConnectionResetError):
        assert client.recv(1) == b""
    broker.stop()
    with pytest.raises(TestError, match="has been stopped"):
        broker.idle()


def test_a_missing_binary_is_named(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("LEVERET_BINARY", str(tmp_path / "missing"))
    with pytest.raises(TestError, match="cannot run .*missing"):
        TestBroker()


def test_a_long_log_does_not_stall_the_broker(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    script = f'head -c 1000000 /dev/zero >&2; exec "{COMMAND}" "$@"'
    monkeypatch.setenv("LEVERET_BINARY", program(tmp_path / "noisy", script))
    with TestBroker(settings={"log_level": "warn"}) as broker:
        broker.idle()
    assert len(broker.log()) >= 1_000_000
    assert "LEVERET_BINARY" not in broker.log()


def test_a_stuck_broker_can_be_stopped(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setenv("LEVERET_BINARY", program(tmp_path / "named", f'echo $$ >&2; exec "{COMMAND}" "$@"'))
    with TestBroker() as broker:
        os.kill(int(broker.log()), signal.SIGSTOP)


def test_a_forked_child_does_not_stop_its_parents_broker() -> None:
    script = """
import leveret, os
with leveret.TestBroker() as broker:
    if os.fork():
        assert os.wait()[1] == 0
        broker.idle()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_killed_test_run_leaves_nothing_even_if_its_children_live_on(tmp_path: Path) -> None:
    # All three processes wait for the end of stdin.
    script = f"""
import leveret, os, subprocess, sys
broker = leveret.TestBroker(definitions={DEFINITIONS})
subprocess.Popen(["cat"], close_fds=False)
if os.fork():
    print(broker.amqp_port, flush=True)
sys.stdin.read()
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path), "LEVERET_HANDSHAKE_TIMEOUT": "10m"}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, env=environment) as run:
        assert run.stdout
        with socket.create_connection(("127.0.0.1", int(run.stdout.readline())), timeout=60) as client:
            run.kill()
            with suppress(ConnectionResetError):
                assert client.recv(1) == b""
    assert list(tmp_path.iterdir()) == []


def test_the_command_is_the_broker_of_this_version() -> None:
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"leveret {version('leveret')}\n"
