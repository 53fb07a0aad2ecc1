"""Sends running actions' output to the ledger, off the threads that enforce their deadlines."""

import queue
import threading
import time

from goldcage_core.contract.result import Stream
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded

GATHER = 0.05
"""Seconds that output waits for more. A job that ends sooner sends it all with its result."""
MAX_ENTRY = 1 << 18
"""Bytes. Whoever reads the log holds an entry whole, and a gateway sends it as one event."""


class LiveLog:
    """One attempt's output. `max_output` bounds what it can be given."""

    def __init__(self, claim: Claim, sender: "LogSender") -> None:
        self._claim, self._sender = claim, sender
        self._fresh: list[tuple[Stream, bytearray]] = []
        # Fixed once encoded: Redis may have stored these bytes without our hearing of it.
        self._unsent = bytearray()
        self._writing = threading.Lock()
        self._sending = threading.Lock()

    def write(self, stream: Stream, data: bytes) -> None:
        with self._writing:
            if not self._fresh:
                self._sender.schedule(self)
            if self._fresh and self._fresh[-1][0] == stream:
                self._fresh[-1][1].extend(data)
            else:
                self._fresh.append((stream, bytearray(data)))

    def send(self) -> None:
        with self._sending:
            self._encode()
            while self._unsent:
                if not (sent := self._claim.log(bytes(self._unsent[:PIECE]), patience=0)):
                    return
                del self._unsent[:sent]

    def rest(self) -> bytes:
        """Takes what has not been sent."""
        with self._sending:
            self._encode()
            rest, self._unsent = bytes(self._unsent), bytearray()
            return rest

    def _encode(self) -> None:
        with self._writing:
            fresh, self._fresh = self._fresh, []
        for stream, data in fresh:
            for at in range(0, len(data), MAX_ENTRY):
                self._unsent += entry(stream, bytes(data[at : at + MAX_ENTRY]))


class LogSender:
    """One thread that sends every attempt's waiting output."""

    def __init__(self) -> None:
        self._due: queue.SimpleQueue[tuple[float, LiveLog]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="logs", daemon=True).start()

    def schedule(self, log: LiveLog) -> None:
        self._due.put((time.monotonic() + GATHER, log))

    def _run(self) -> None:
        while True:
            at, log = self._due.get()
            time.sleep(max(0, at - time.monotonic()))
            try:
                log.send()
            except Superseded:
                pass
            except GoldcageError:
                self.schedule(log)
