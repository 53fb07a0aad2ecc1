"""Firecracker's API: HTTP with JSON on a unix socket. The VMM is no more trusted than its guest."""

import json
import re
import socket
import time
from collections.abc import Mapping

from goldcage_core.explain import quote
from goldcage_workers.agent_link.sandbox import SandboxStartError

MAX_REPLY_BYTES = 64 << 10
_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,9})\r\n", re.IGNORECASE)


def receive(connection: socket.socket, size: int, deadline: float) -> bytes:
    """Reads up to `size` bytes, at least one, by `deadline` (`time.monotonic`)."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    connection.settimeout(left)
    data = connection.recv(size)
    if not data:
        raise ConnectionResetError("the connection closed")
    return data


class Api:
    """A client of one VMM's API.

    `http.client` would time each read; here the whole talk has one deadline.
    """

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._deadline = deadline

    def put(self, path: str, **body: object) -> None:
        self._call("PUT", path, body)

    def patch(self, path: str, **body: object) -> None:
        self._call("PATCH", path, body)

    def _call(self, method: str, path: str, body: Mapping[str, object]) -> None:
        content = json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nContent-Length: {len(content)}\r\n\r\n"
        self._connection.sendall(head.encode() + content)
        status, reply = self._read_reply()
        if status >= 300:
            raise SandboxStartError(f"Firecracker refused {method} {path}: {_fault(reply)}")

    def _read_reply(self) -> tuple[int, bytes]:
        data = b""
        while len(data) <= MAX_REPLY_BYTES:
            data += receive(self._connection, 4096, self._deadline)
            head, blank, body = data.partition(b"\r\n\r\n")
            if not blank:
                continue
            status = _STATUS.match(head)
            if not status:
                break
            length = _LENGTH.search(head + blank)
            if len(body) >= (int(length[1]) if length else 0):
                return int(status[1]), body
        raise SandboxStartError("Firecracker's API gave a malformed or oversized reply")


def _fault(reply: bytes) -> str:
    try:
        return quote(json.loads(reply)["fault_message"], 300)
    except (ValueError, LookupError, TypeError, RecursionError):
        return quote(reply, 300)
