"""A session's ways out and in, which are those of whichever worker holds it."""

import _socket
import os

from ..as_action_user import InView
from ..loop import Loop
from ..network import ROUTES
from ..proxy_listener import ProxyListener
from ..view import View
from .ports import Ports


class Outside:
    """Serves the host's connections to ports, and the session's to the proxy."""

    def __init__(self, loop: Loop, view: View) -> None:
        self._loop, self._view = loop, view
        self._ports = Ports(loop)
        self._listener: ProxyListener | None = None
        self._files: dict[str, bytes] = {}

    def settle(self, port: int, files: dict[str, bytes]) -> None:
        """Takes the proxy's port, or 0 if there is none, and the files that describe it."""
        # Programs remember the addresses that a listener gave them, so it stays if it can.
        if self._listener and (not port or files.get(ROUTES) != self._files.get(ROUTES)):
            self._listener.close()
            self._listener, self._files = None, {}
        place(self._view, dict(files.items() - self._files.items()))
        self._files = files
        if port and not self._listener:
            self._listener = ProxyListener(self._loop, self._view, _listen(port))
        self._ports.granted = self._listener.local_ports() if self._listener else set()


def place(view: View, files: dict[str, bytes]) -> None:
    with InView(view):
        for path, content in files.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.lexists(path):  # It could be a pipe, if root has run here.
                os.unlink(path)
            with open(path, "xb") as file:
                file.write(content)


def _listen(port: int) -> int:
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    return listener.detach()
