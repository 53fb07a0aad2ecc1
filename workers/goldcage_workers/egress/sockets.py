"""A proxy's open sockets, so that closing it wakes every thread that waits on one."""

import socket
import ssl
import threading
from contextlib import suppress

from goldcage_workers.egress.refusals import Hangup


class Sockets:
    """Tracks a proxy's open sockets, so that `end` can shut them all down."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._ended = False

    def check(self) -> None:
        if self._ended:
            raise Hangup

    def add(self, sock: socket.socket) -> socket.socket:
        with self._lock:
            if self._ended:
                sock.close()
                raise Hangup
            self._open.add(sock)
        return sock

    def wrap(self, sock: socket.socket, context: ssl.SSLContext, name: str | None) -> ssl.SSLSocket:
        """Wraps a socket in TLS, as a client of `name`, or with None as a server.

        The handshake is yet to be made.
        """
        with self._lock:
            wrapped = context.wrap_socket(
                sock, server_side=name is None, server_hostname=name, do_handshake_on_connect=False
            )
            self._open.discard(sock)
            self._open.add(wrapped)
        return wrapped

    def close(self, sock: socket.socket) -> None:
        with self._lock:
            self._open.discard(sock)
            sock.close()

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for sock in self._open:
                # SSLSocket.shutdown drops TLS first, so another thread could send in the clear.
                with suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
