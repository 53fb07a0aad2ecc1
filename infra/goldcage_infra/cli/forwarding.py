"""Carries TCP connections from this host to ports in a session's sandbox."""

import os
import re
import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from goldcage import Session
from goldcage.cli_api import check_open
from goldcage_core.contract.live import MAX_STREAMS
from goldcage_core.errors import GoldcageError, HostError, PortClosed, Unavailable
from goldcage_infra.terminal import notice

_PAIR = re.compile(r"(?:([0-9]{1,5}):)?([0-9]{1,5})")
_PIECE = 256 << 10
_LOOK_SECONDS = 2
_RESET_ON_CLOSE, _END_ON_CLOSE = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


def pair(text: str) -> tuple[int, int]:
    """Reads `LOCAL:PORT`, or one number for both. Raises ValueError."""
    if found := _PAIR.fullmatch(text.strip()):
        local, port = int(found[1] or found[2]), int(found[2])
        if local < 65536 and 0 < port < 65536:
            return local, port
    raise ValueError(f"{text!r} is not LOCAL:PORT; give two ports up to 65535, such as 8080:80")


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, backlog=MAX_STREAMS)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise HostError(
            f"cannot listen on port {port} of {address}: {why}; a LOCAL of 0 picks a free port"
        ) from None


class Forwarder:
    """Serves each connection on two threads, one for each direction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._room = threading.Semaphore(MAX_STREAMS)
        self._failures: SimpleQueue[Exception] = SimpleQueue()

    def serve(self, listeners: Sequence[tuple[socket.socket, int]]) -> NoReturn:
        """Goes on until no connection could work any more, and raises the cause."""
        for each in listeners:
            threading.Thread(target=self._accept, args=each, daemon=True).start()
        while True:
            try:
                raise self._failures.get(timeout=_LOOK_SECONDS)
            except Empty:
                with suppress(Unavailable):
                    check_open(self._session)

    def _accept(self, listener: socket.socket, port: int) -> None:
        try:
            while self._room.acquire():
                local, _ = listener.accept()
                threading.Thread(target=self._carry, args=(local, port), daemon=True).start()
        except (OSError, RuntimeError) as error:
            self._failures.put(HostError(f"cannot take more connections: {error}"))

    def _carry(self, local: socket.socket, port: int) -> None:
        try:
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # What is cut short, even by this command's end, must not be taken for all of it.
            local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            with self._session.connect(port) as remote:
                sending = threading.Thread(target=_send, args=(local, remote), daemon=True)
                sending.start()
                try:
                    _copy(remote, local)
                    local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _END_ON_CLOSE)
                    sending.join()
                finally:
                    # Unlike closing, this wakes the other thread, and sends the peer no clean end.
                    for connection, how in (local, socket.SHUT_RD), (remote, socket.SHUT_RDWR):
                        with suppress(OSError):
                            connection.shutdown(how)
                    sending.join()
        except (GoldcageError, OSError) as error:
            self._tell(error, port)
        finally:
            local.close()
            self._room.release()

    def _tell(self, error: Exception, port: int) -> None:
        if not isinstance(error, GoldcageError):  # One of the two programs hung up.
            return
        if error.retryable or isinstance(error, PortClosed):
            notice(f"port {port}: {error}")
        else:
            self._failures.put(error)


def _copy(source: socket.socket, target: socket.socket) -> None:
    while data := source.recv(_PIECE):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)


def _send(local: socket.socket, remote: socket.socket) -> None:
    try:
        _copy(local, remote)
    except BrokenPipeError:  # The sandbox's program takes no more, but may have answered.
        pass
    except OSError:
        with suppress(OSError):
            remote.shutdown(socket.SHUT_RDWR)
