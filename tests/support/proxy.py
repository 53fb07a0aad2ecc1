"""A loopback TCP proxy that fails as networks do."""

import socket
import struct
import threading
from contextlib import suppress

from tests.support.waiting import WAIT


class Trap:
    """Springs once, on the first reply to a request that holds `request`, if it holds `reply`."""

    def __init__(self, request, reply, *, drop):
        self.request, self.reply, self.drop = request, reply, drop
        self.sprung, self.released = threading.Event(), threading.Event()

    def wait(self):
        assert self.sprung.wait(WAIT), "the trap never sprang"

    def release(self):
        self.released.set()


class Proxy:
    """New connections go to the loopback port `target`, which may be changed."""

    def __init__(self, target):
        self.target = target
        self.dropped = 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._links, self._traps = set(), []
        self._refusing = self._silent = False

    def reset(self):
        """Resets every open connection, and says how many there were."""
        with self._lock:
            links = list(self._links)
        for link in links:
            link.end()
        return len(links)

    def cut(self):
        """Resets every connection, new ones too, until `mend`."""
        self._refusing = True
        self.reset()

    def silence(self):
        """Swallows all traffic until `mend`. The connections of that time never speak again."""
        with self._lock:
            self._silent = True
            for link in self._links:
                link.silent = True

    def mend(self):
        with self._lock:
            self._refusing = self._silent = False

    def drop_reply(self, request=b"", reply=b""):
        """Lets a request through, then resets its connection in place of the reply."""
        return self._set(Trap(request, reply, drop=True))

    def hold_reply(self, request=b"", reply=b""):
        """Lets a request through, and keeps the reply until the trap is released."""
        return self._set(Trap(request, reply, drop=False))

    def __enter__(self):
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for trap in self._traps:
            trap.release()
        self.reset()

    def _set(self, trap):
        with self._lock:
            self._traps.append(trap)
        return trap

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.socket() as server:
            server.connect(("127.0.0.1", self.target))
            link = _Link(client, server)
            with self._lock:
                if self._refusing:
                    return
                link.silent = self._silent
                self._links.add(link)
            requests = threading.Thread(target=self._requests, args=[link], daemon=True)
            requests.start()
            self._replies(link)
            requests.join()
            with self._lock:
                self._links.remove(link)

    def _requests(self, link):
        with suppress(OSError):
            while data := link.client.recv(1 << 16):
                link.armed |= {trap for trap in self._waiting() if trap.request in data}
                if not link.silent:
                    link.server.sendall(data)
        link.end()

    def _replies(self, link):
        with suppress(OSError):
            while data := link.server.recv(1 << 16):
                if trap := self._spring(link, data):
                    if trap.drop:
                        break
                    trap.released.wait()
                if not link.silent:
                    link.client.sendall(data)
        link.end()

    def _waiting(self):
        with self._lock:
            return [trap for trap in self._traps if not trap.sprung.is_set()]

    def _spring(self, link, data):
        armed, link.armed = link.armed, set()
        with self._lock:
            for trap in armed:
                if trap.reply in data and not trap.sprung.is_set():
                    self.dropped += trap.drop
                    trap.sprung.set()
                    return trap
        return None


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False
        self.armed = set()
        for side in (client, server):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def end(self):
        # With no time to linger, the close that follows sends a reset.
        with suppress(OSError):
            self.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        for side in (self.client, self.server):
            with suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)
