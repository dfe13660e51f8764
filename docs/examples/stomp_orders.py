"""STOMP, frame by frame: two orders are sent in a transaction, and a selector takes only the large one."""

import os
import socket

connection = socket.create_connection(("localhost", int(os.environ.get("STOMP_PORT", "61613"))), timeout=10)
incoming = connection.makefile("rb")


def send(command: str, headers: dict[str, str], body: bytes = b"") -> None:
    lines = [command, *(f"{name}:{value}" for name, value in headers.items()), "", ""]
    connection.sendall("\n".join(lines).encode() + body + b"\0")


def expect(command: str) -> tuple[dict[str, str], bytes]:
    assert incoming.readline().decode().strip() == command
    headers = {}
    while line := incoming.readline().decode().strip():
        name, _, headers[name] = line.partition(":")
    body = incoming.read(int(headers.get("content-length", "0")))
    incoming.readline()
    return headers, body


send("CONNECT", {"accept-version": "1.2", "host": "/", "login": "guest", "passcode": "guest"})
expect("CONNECTED")

send("BEGIN", {"transaction": "t"})
for order, total in [(b"small", "20"), (b"large", "5000")]:
    send("SEND", {"destination": "/queue/web-orders", "transaction": "t", "persistent": "true", "total": total}, order)
send("COMMIT", {"transaction": "t", "receipt": "on disk"})
expect("RECEIPT")

send("SUBSCRIBE", {"destination": "/queue/web-orders", "id": "review", "ack": "client", "selector": "total > 1000"})
message, order = expect("MESSAGE")
assert order == b"large"
send("ACK", {"id": message["ack"]})
send("DISCONNECT", {"receipt": "done"})
expect("RECEIPT")
connection.close()
