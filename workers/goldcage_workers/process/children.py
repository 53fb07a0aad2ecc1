"""The parent's hold on one child process, which it starts again whenever it ends."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from goldcage_workers.process import channel

log = logging.getLogger(__name__)

FIRST_DELAY, STEADY = 0.1, 30.0
"""Seconds before a child is replaced. They double, unless it lived for the longest of them."""
_ATTRIBUTES, _INSTANCE = "OTEL_RESOURCE_ATTRIBUTES", "service.instance.id"


class Child:
    """One place among a worker's processes. `start` gives each of its occupants its first words."""

    def __init__(self, start: Callable[[], channel.Start]) -> None:
        self.id = self.runtime = ""
        """Of its latest process. It has a runtime once any has served."""
        self.standing: channel.Standing | None = None
        """None unless it serves."""
        self.failure: channel.Failed | None = None
        """Why the last process ended, until another serves."""
        self.settled = threading.Event()
        """Set once the first process serves, or has ended."""
        self._start, self._last = start, threading.Event()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._asked: dict[channel.Topic, Future[object]] = {}
        self._thread = threading.Thread(target=self._keep, name="child", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def leaving(self) -> bool:
        return self._last.is_set()

    def broken(self) -> bool:
        """Says whether the host keeps it from working."""
        standing, failure = self.standing, self.failure
        return standing.broken if standing else bool(failure and failure.by_the_host)

    def order(self, message: channel.Stop | channel.Leave) -> None:
        """Tells the process to go, and starts no other."""
        with self._lock:
            self._last.set()
            self._send(message)

    def ask(self, topic: channel.Topic) -> Future[object] | None:
        """Returns None unless it serves. One that is slow is not asked again meanwhile."""
        with self._lock:
            if not self.standing:
                return None
            if topic not in self._asked:
                self._asked[topic] = Future()
                self._send(channel.Question(topic))
            return self._asked[topic]

    def _send(self, message: object) -> None:
        if self._connection:
            with suppress(OSError):  # It has just ended.
                self._connection.send(message)

    def _keep(self) -> None:
        delay = FIRST_DELAY
        while not self._last.is_set():
            began = time.monotonic()
            try:
                failure = self._run_once()
            except OSError as error:
                cause = f"cannot start a process ({error.strerror}); lower `processes`"
                failure = channel.Failed(cause, by_the_host=True)
            self.failure = failure
            if not self.runtime:  # The parent reports it, and ends.
                break
            if failure:
                log.warning("process ended", extra={"id": self.id, "cause": failure.cause})
            delay = FIRST_DELAY if time.monotonic() - began >= STEADY else min(2 * delay, STEADY)
            self._last.wait(delay)
        self.settled.set()

    def _run_once(self) -> channel.Failed | None:
        """Returns why the process ended, unless it did as it was told."""
        start, (ours, theirs) = self._start(), Pipe()
        with ours, theirs:
            with self._lock:
                if self._last.is_set():
                    return None
                process = _spawn(start.id, theirs.fileno())
                theirs.close()
                self.id, self._connection = start.id, ours
                self._send(start)
            failure = self._listen(ours, process.pid)
            with self._lock:
                self.standing = self._connection = None
                while self._asked:
                    self._asked.popitem()[1].set_exception(EOFError())
        if (code := process.wait()) and not failure:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            failure = channel.Failed(f"a process of the worker {how}", by_the_host=False)
        return failure

    def _listen(self, connection: Connection, pid: int) -> channel.Failed | None:
        failure = None
        with suppress(EOFError, OSError):
            while True:
                match message := connection.recv():
                    case channel.Standing():
                        if not self.standing:
                            log.info("process ready", extra={"id": self.id, "pid": pid})
                        self.standing, self.runtime, self.failure = message, message.runtime, None
                        self.settled.set()
                    case channel.Answer(topic, content):
                        with self._lock:
                            self._asked.pop(topic).set_result(content)
                    case channel.Failed():
                        failure = message
        return failure


def _attributes(name: str) -> str:
    """Numbers the instance, or a collector would take all processes' metrics for one series."""
    worker, _, number = name.rpartition(".")
    pairs = (each.partition("=") for each in os.environ.get(_ATTRIBUTES, "").split(",") if each)
    given = {key.strip(): value.strip() for key, _, value in pairs}
    given[_INSTANCE] = f"{given.get(_INSTANCE, worker)}.{number}"
    return ",".join(f"{key}={value}" for key, value in given.items())


def _spawn(name: str, descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # -P: a file in the working directory must not stand in for a module.
        [sys.executable, "-P", "-m", "goldcage_workers.process.child", str(descriptor)],
        env=os.environ | {_ATTRIBUTES: _attributes(name)},
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        start_new_session=True,  # The terminal's signals are the parent's to pass on.
    )
