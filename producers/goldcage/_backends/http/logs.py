"""Reads a job's log from server-sent events. After a drop it goes on from the last one."""

import json
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from httpx2 import EventSource, ServerSentEvent

from goldcage._backends.calls import OUTAGE_PAUSE
from goldcage._backends.http.link import Link, hang_up
from goldcage_core.contract import tolerance
from goldcage_core.contract.result import STREAMS, LogChunk
from goldcage_core.errors import Unavailable

AHEAD = 8
"""Events that may wait for a slow reader."""

Event = LogChunk | str | Exception | None
"""Output, why the job waits, what went wrong, or the end."""


class LogStream:
    """A reader of one job's log. It has a thread, so that its caller can wait in its own way."""

    def __init__(self, link: Link, job_id: str, follow: bool, wake: Callable[[], None]) -> None:
        self.events: queue.Queue[Event] = queue.Queue(AHEAD)
        self._link, self._follow, self._wake = link, follow, wake
        self._path = f"/v1/jobs/{job_id}/logs?follow={str(follow).lower()}"
        self._last = ""
        self._heard = time.monotonic()
        self._socket: socket.socket | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="goldcage log", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        hang_up(self._socket)
        with suppress(queue.Empty):  # The thread may be waiting for room.
            while True:
                self.events.get_nowait()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                if self._read():
                    return self._put(None)
            except Unavailable as error:
                patient = self._follow or time.monotonic() - self._heard < self._link.patience
                if not (patient and self._link.reached):
                    return self._put(error)
            except Exception as error:
                return self._put(error)
            self._closed.wait(OUTAGE_PAUSE)
        return None

    def _read(self) -> bool:
        """Whether the stream came to its end."""
        headers = {"Last-Event-ID": self._last} if self._last else {}
        with self._link.stream("GET", self._path, headers=headers) as response:
            self._socket = response.extensions["network_stream"].get_extra_info("socket")
            ended = False
            try:
                # To the last byte, so that the connection can be kept.
                for event in () if self._closed.is_set() else EventSource(response, None):
                    ended = ended or event.event == "end"
                    self._accept(event)
            finally:
                self._socket = None
        return ended

    def _accept(self, event: ServerSentEvent) -> None:
        if stream := next((each for each in STREAMS if each == event.event), None):
            said = json.loads(event.data)
            data = tolerance.content(said["data"])
            self._put(LogChunk(stream=stream, data=data, attempt=said["attempt"]))
        elif event.event == "waiting":
            self._put(json.loads(event.data)["waiting_for"])
        self._last, self._heard = event.id or self._last, time.monotonic()

    def _put(self, event: Event) -> None:
        if not self._closed.is_set():
            self.events.put(event)
            self._wake()
