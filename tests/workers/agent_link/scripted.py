"""A stand-in for a sandbox whose agent has been taken over."""

import socket
import threading
from contextlib import suppress

from goldcage_workers.agent_link.sandbox import Consumed, Sandbox
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame

READY, EXIT, DONE = frame(p.READY), frame(p.EXIT, b"\0\0"), frame(p.DONE)


class Scripted(Sandbox):
    """Sends the given pieces whatever it is told, then hangs up or falls silent."""

    id = "scripted"

    def __init__(self, pieces, hang_up=True):
        self.stream, self._theirs = socket.socketpair()
        self.killed = False
        self._thread = threading.Thread(target=self._send, args=(pieces, hang_up))
        self._thread.start()

    def _send(self, pieces, hang_up):
        with suppress(OSError):
            for piece in pieces:
                self._theirs.sendall(piece)
            if hang_up:
                self._theirs.shutdown(socket.SHUT_WR)

    def hold_until(self, deadline, suspend_at=None):
        pass

    def kill(self):
        self.killed = True

    def out_of_memory(self):
        return False

    def consumed(self):
        return Consumed()

    def destroy(self):
        self.stream.close()
        self._thread.join()
        self._theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.destroy()


class ScriptedSession(Scripted):
    """Also drops all that it is sent, as a session's code is more than a socket holds."""

    def __init__(self, pieces, hang_up=True):
        super().__init__(pieces, hang_up)
        self._dropping = threading.Thread(target=self._drop)
        self._dropping.start()

    def _drop(self):
        with suppress(OSError):
            while self._theirs.recv(1 << 20):
                pass

    def destroy(self):
        self.stream.close()
        self._dropping.join()
        super().destroy()


class Replying(Scripted):
    """Answers each frame with the pieces that `replies` has, or makes, for its kind."""

    def __init__(self, replies):
        self.heard = []
        super().__init__(self._answers(replies), hang_up=False)

    def _answers(self, replies):
        with self._theirs.makefile("rb") as asked:
            while len(header := asked.read(p.HEADER_BYTES)) == p.HEADER_BYTES:
                _, kind, length = p.header(header)
                asked.read(length)
                self.heard.append(kind)
                reply = replies.get(kind, ())
                yield from reply() if callable(reply) else reply

    def kill(self):
        super().kill()
        with suppress(OSError):
            self._theirs.shutdown(socket.SHUT_RDWR)
