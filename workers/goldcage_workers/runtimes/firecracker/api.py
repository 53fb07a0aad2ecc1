"""Firecracker's API: HTTP with JSON on a unix socket. The VMM is no more trusted than its guest."""

import json
import re
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from goldcage_core.explain import quote
from goldcage_workers.agent_link.sandbox import SandboxStartError

MAX_REPLY_BYTES = 64 << 10
_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,9})\r\n", re.IGNORECASE)


class Deadline:
    """A time by which a VMM or its guest must have answered, on a clock that may stand still."""

    def __init__(self, seconds: float, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._end = now, now() + seconds

    @property
    def passed(self) -> bool:
        return self._now() >= self._end

    def left(self) -> float:
        """Gives the seconds to wait before asking again. Raises `TimeoutError` if it has passed."""
        if self.passed:
            raise TimeoutError
        return max(self._end - self._now(), 0.01)


def receive(connection: socket.socket, size: int, deadline: Deadline) -> bytes:
    """Reads up to `size` bytes, and at least one."""
    while True:
        connection.settimeout(deadline.left())
        with suppress(TimeoutError):
            if data := connection.recv(size):
                return data
            raise ConnectionResetError("the connection closed")


class Api:
    """A client of one VMM's API.

    `http.client` would time each read; here the whole talk has one deadline.
    """

    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self._connection = connection
        self.deadline = deadline
        self.answered = True
        """Whether the last call got a whole reply, so that another can be made."""

    def put(self, path: str, **body: object) -> None:
        self._call("PUT", path, body)

    def patch(self, path: str, **body: object) -> None:
        self._call("PATCH", path, body)

    def get(self, path: str) -> bytes:
        return self._call("GET", path, None)

    def is_release(self, release: str) -> bool:
        return f'"{release}.'.encode() in self.get("/version")

    def _call(self, method: str, path: str, body: Mapping[str, object] | None) -> bytes:
        content = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nContent-Length: {len(content)}\r\n\r\n"
        self.answered = False
        self._connection.settimeout(self.deadline.left())
        self._connection.sendall(head.encode() + content)
        status, reply = self._read_reply()
        self.answered = True
        if status >= 300:
            raise SandboxStartError(f"Firecracker refused {method} {path}: {_fault(reply)}")
        return reply

    def _read_reply(self) -> tuple[int, bytes]:
        data = b""
        while len(data) <= MAX_REPLY_BYTES:
            data += receive(self._connection, 4096, self.deadline)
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
