"""Stands in for the granted hosts on the sandbox's loopback, for clients that ignore the proxy.

It is only a convenience: the host judges each connection as it would a CONNECT.
"""

import _socket
import os
import time

from . import linux
from .dns import Question

IDLE_SECONDS = 60
MAX_LISTENERS = 256

_FIRST_ADDRESS = 0x7F400001  # 127.64.0.1
_MAX_NAMES = 1 << 16


class StandIns:
    """Answers look-ups of granted names, each with an address of its own, and listens there.

    On Linux a listener keeps the sandbox's own servers from its port on 0.0.0.0. So a name's are
    opened only once it is looked up, and are closed when they have been idle.

    `namespace` is a descriptor of the action's network namespace, if that may not be the agent's.
    """

    def __init__(self, routes: list[tuple[str, int]], namespace: int | None) -> None:
        self._routes, self._namespace = routes, namespace
        self._addresses: dict[str, bytes] = {}
        self.listeners: dict[tuple[str, int], _socket.socket] = {}
        self._used: dict[tuple[str, int], float] = {}
        """When each name's listener was last wanted, the earliest first."""
        self.resolver = self._bound(_socket.SOCK_DGRAM, "127.0.0.1", 53) if routes else None
        # Nobody looks these up. If both are granted, 127.0.0.1 is there to allow the name.
        for host, port in sorted(routes, reverse=True):
            if host == "localhost":
                self._listen((host, port), "127.0.0.1")
            elif host.startswith("127.") and host.replace(".", "").isdigit():
                self._listen((host, port), host)

    def answer(self) -> None:
        assert self.resolver
        try:
            query, client = self.resolver.recvfrom(512)
            question = Question(query)
            self.resolver.sendto(question.answer(self._look_up(question.name)), client)
        except (OSError, ValueError):
            return

    def note_use(self, place: tuple[str, int]) -> None:
        if self._used.pop(place, None):
            self._used[place] = time.monotonic()

    def close_idle(self) -> None:
        while self._used and next(iter(self._used.values())) < time.monotonic() - IDLE_SECONDS:
            self._close_earliest()

    def close(self) -> None:
        for socket in filter(None, (self.resolver, *self.listeners.values())):
            socket.close()
        if self._namespace is not None:
            os.close(self._namespace)

    def _look_up(self, name: str) -> bytes | None:
        ports = [
            port
            for host, port in self._routes
            if (name.endswith(host[1:]) if host.startswith("*.") else name == host)
        ]
        if not ports or (name not in self._addresses and len(self._addresses) >= _MAX_NAMES):
            return None
        new = (_FIRST_ADDRESS + len(self._addresses)).to_bytes(4, "big")
        address = self._addresses.setdefault(name, new)
        for place in ((name, port) for port in ports):
            if place in self.listeners:
                self.note_use(place)
            elif self._listen(place, _socket.inet_ntoa(address)):
                self._used[place] = time.monotonic()
                if len(self._used) > MAX_LISTENERS:
                    self._close_earliest()
        return address

    def _close_earliest(self) -> None:
        place = next(iter(self._used))
        del self._used[place]
        self.listeners.pop(place).close()

    def _listen(self, place: tuple[str, int], address: str) -> bool:
        if listener := self._bound(_socket.SOCK_STREAM, address, place[1]):
            self.listeners[place] = listener
        return bool(listener)

    def _bound(self, kind: int, address: str, port: int) -> _socket.socket | None:
        """Gives None if the port is taken."""
        socket, user = self._new_socket(kind), os.geteuid()
        try:
            # The agent may be moving a file as a user, who may not bind port 443.
            os.seteuid(os.getresuid()[2])
            socket.setblocking(False)
            socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            socket.bind((address, port))
            if kind == _socket.SOCK_STREAM:
                socket.listen(1024)
        except OSError:
            socket.close()
            return None
        finally:
            os.seteuid(user)
        return socket

    def _new_socket(self, kind: int) -> _socket.socket:
        if self._namespace is None:
            return _socket.socket(_socket.AF_INET, kind)
        own = os.open("/proc/self/ns/net", os.O_RDONLY)
        try:
            linux.enter(self._namespace)
            return _socket.socket(_socket.AF_INET, kind)
        finally:
            linux.enter(own)
            os.close(own)
