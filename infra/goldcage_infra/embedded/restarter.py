"""Keeps one child process running."""

import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from tenacity import (
    Retrying,
    retry_if_result,
    sleep_using_event,
    stop_when_event_set,
    wait_exponential,
)

from goldcage_infra.host import tethered
from goldcage_infra.terminal import PREFIX

log = logging.getLogger("goldcage.dev")

_STEADY = 30
"""A child that lived this many seconds is started again with no delay."""


class Restarter:
    """Starts a child again whenever it ends. The child does not outlive this process."""

    orphan_signal = "KILL"

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        *,
        output: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.name = name
        self.ended = threading.Event()
        """Set from the first time that the child ends."""
        self.settled = False
        """Until its starter sets this, an ending is the starter's to report."""
        self._argv, self._output, self._env, self._pass_fds = argv, output, env, pass_fds
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._keep, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, number: int = signal.SIGTERM) -> None:
        """Signals the child, and starts no other."""
        with self._lock:
            self._stopping.set()
            if self._process:
                self._process.send_signal(number)

    def join(self, timeout: float | None = None) -> bool:
        with suppress(RuntimeError):  # Never started.
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def last_output(self) -> str:
        """Returns the last line that the child wrote, if that was kept."""
        if self._output is None:
            return "see its log above"
        start = max(0, os.fstat(self._output.fileno()).st_size - 4096)
        tail = os.pread(self._output.fileno(), 4096, start).decode(errors="replace").strip()
        return tail.rpartition("\n")[2].removeprefix(PREFIX) or "it gave no reason"

    def started(self, process: subprocess.Popen[bytes]) -> None:
        """Lets a subclass act after each start. It is called on the restarter's thread."""

    def _keep(self) -> None:
        backoff = Retrying(
            retry=retry_if_result(lambda lived: lived < _STEADY),
            wait=wait_exponential(multiplier=0.1, max=_STEADY),
            stop=stop_when_event_set(self._stopping),
            sleep=sleep_using_event(self._stopping),
            retry_error_callback=lambda _: None,
        )
        while not self._stopping.is_set():
            backoff(self._run_once)

    def _run_once(self) -> float:
        began = time.monotonic()
        try:
            with self._lock:
                if self._stopping.is_set():
                    return 0
                # In a session of its own, so that Ctrl-C stops the children in our order.
                self._process = process = subprocess.Popen(
                    tethered(self._argv, self.orphan_signal),
                    stdin=subprocess.DEVNULL,
                    stdout=self._output or 2,
                    stderr=self._output,
                    env=self._env,
                    pass_fds=self._pass_fds,
                    start_new_session=True,
                    umask=0o022,
                )
            self.started(process)
            ending = f"exit code {process.wait()}"
        except OSError as error:
            ending = str(error)
        self.ended.set()
        if self.settled and not self._stopping.is_set():
            log.warning("%s ended (%s) and will be started again", self.name, ending)
        return time.monotonic() - began
