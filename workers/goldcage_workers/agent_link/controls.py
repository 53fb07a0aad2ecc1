"""Passes a process its signals and resizes, no faster than the agent applies them."""

from contextlib import nullcontext

from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.guest import protocol

MAX_UNANSWERED = 8


class Controls:
    """Holds back those past `MAX_UNANSWERED`, so that a flood delays no other command.

    Of those that wait it keeps the last size, and each signal once, as Linux does with most.
    Only one thread at a time may call it.
    """

    def __init__(self) -> None:
        self._waiting: dict[bytes, tuple[int, bytes]] = {}
        self._unanswered = 0
        self._channel: Channel | None = None

    def open(self, channel: Channel) -> None:
        # A handler hears the answers, as the process's own thread may be held by its reader.
        with channel.link.lock:
            self._channel = channel
            channel.link.handlers[channel.number, protocol.APPLIED] = self._hear
            self._send()

    def close(self) -> None:
        if channel := self._channel:
            with channel.link.lock:
                del channel.link.handlers[channel.number, protocol.APPLIED]
                self._channel = None

    def post(self, kind: int, payload: bytes) -> None:
        key = payload if kind == protocol.SIGNAL else b""
        with self._channel.link.lock if self._channel else nullcontext():
            self._waiting.pop(key, None)
            self._waiting[key] = kind, payload
            self._send()

    def _hear(self, _: bytes) -> None:
        if not self._unanswered:
            raise Broken("the sandbox broke the protocol")
        self._unanswered -= 1
        self._send()

    def _send(self) -> None:
        while self._channel and self._waiting and self._unanswered < MAX_UNANSWERED:
            kind, payload = self._waiting.pop(next(iter(self._waiting)))
            self._unanswered += 1
            self._channel.link.post(protocol.frame(kind, payload, self._channel.number))
