"""Starts and stops the embedded fleet's processes."""

import fcntl
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from pydantic import Field
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from goldcage_core.config.embedded import BATCHES, DEV, durable_name
from goldcage_core.config.settings import Section, Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_infra.embedded import leftovers, store
from goldcage_infra.embedded.redis_server import RedisServer
from goldcage_infra.embedded.restarter import Restarter

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger
    from goldcage_core.ledger.jobs.claims import WorkerInfo

MANY_JOBS = 200
"""For fewer, a private fleet's worker has one process."""
_STOP_SECONDS = 10
_START_SECONDS = 600
"""A first microVM on a slow host takes minutes, and runtimes have deadlines of their own."""


def _quarter_of_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 >> 20


class DevSettings(Section):
    """The `[dev]` table of settings."""

    table = "dev"
    redis_memory_mb: int = Field(default_factory=_quarter_of_memory, ge=16)


class Fleet:
    """Runs a Redis, workers and our other commands as children of this process.

    Redis runs from entry to exit. A `private` fleet is silent, and its end waits for nothing.
    """

    def __init__(self, settings: Settings, *, durable: bool, private: bool) -> None:
        self._settings, self._durable, self._private = settings, durable, private
        self._children: list[Restarter] = []
        self._worker_children: list[Restarter] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as stack:
            name, data, locks = secrets.token_hex(6), None, []
            home, kind = self._settings.home, BATCHES if self._private else DEV
            if self._durable:
                folder, name = home.resolve() / kind, durable_name(home, kind)
                data = folder / "redis"
                folder.parent.mkdir(parents=True, exist_ok=True)
                folder.mkdir(mode=0o700, exist_ok=True)
                data.mkdir(exist_ok=True)
                # Redis inherits the lock, and so holds it for as long as it can write.
                locks.append(self._lock(folder / "lock").fileno())
            self._redis = RedisServer(
                name,
                data=data,
                memory_mb=DevSettings.load().redis_memory_mb,
                output=self._log(),
                pass_fds=locks,
            )
            self.url = self._redis.url
            stack.callback(leftovers.clear, self._settings)
            if not (address := self._settings.store):
                address = stack.enter_context(store.default(home, kind if self._durable else name))
            elif not self._durable:
                stack.callback(os.close, leftovers.begin_journal(self._settings, self.url))
            stack.enter_context(store.announced(name, address))
            stack.callback(self._stop)
            self._redis.start()
            self._redis.wait_until_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(
        self,
        name: str,
        *arguments: str,
        pass_fds: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
    ) -> Restarter:
        """Keeps one of our own commands running on this fleet."""
        child = Restarter(
            name,
            # -P: a file in the working directory must not stand in for a module.
            [sys.executable, "-P", "-m", "goldcage_infra", *arguments],
            env=os.environ | {"GOLDCAGE_REDIS_URL": self.url, **(env or {})},
            output=self._log() if self._private else None,
            pass_fds=pass_fds,
        )
        self._children.append(child)
        child.start()
        return child

    def start_workers(
        self, risks: Collection[Risk], pass_fds: Sequence[int] = (), *, jobs: int = 1
    ) -> dict[Risk, str]:
        """Waits until each risk's worker is ready or has failed, and gives the failures."""
        # Workers that were killed stay listed for some seconds.
        earlier = {worker.id for worker in self._workers()} if self._durable else set()
        options = ("--grace", "0") if self._private else ()
        # Nobody could resume a session of a fleet that ends with its command.
        env = {"GOLDCAGE_WORKER_MOVE_SESSIONS": "false"} if self._private else {}
        if self._private and jobs < MANY_JOBS:  # More would only take longer to start and stop.
            env["GOLDCAGE_WORKER_PROCESSES"] = "1"
        starting = {
            risk: self.start(
                f"the {risk} worker", "worker", "--risk", risk, *options, pass_fds=pass_fds, env=env
            )
            for risk in risks
        }
        self._worker_children += starting.values()
        problems: dict[Risk, str] = {}
        deadline = time.monotonic() + _START_SECONDS
        while starting:
            time.sleep(0.02)
            said = {each.queue: each for each in self._workers() if each.id not in earlier}
            for risk, child in list(starting.items()):
                if child.ended.is_set():
                    problems[risk] = child.last_output()
                elif risk in said and said[risk].state == "broken":
                    problems[risk] = said[risk].problem
                elif time.monotonic() > deadline:
                    problems[risk] = "its worker did not start; run `goldcage doctor`"
                elif risk not in said:
                    continue
                if risk in problems:
                    child.stop()
                starting.pop(risk).settled = True
        return problems

    def ledger(self) -> "Ledger":
        from goldcage_core.ledger import Ledger  # Late, so that it loads while the workers start.

        return Ledger(self._settings.model_copy(update={"redis_url": self.url}))

    def _workers(self) -> "list[WorkerInfo]":
        with self.ledger() as ledger:
            return ledger.admin.workers()

    def _log(self) -> IO[bytes]:
        return self._stack.enter_context(tempfile.TemporaryFile())

    def _lock(self, path: Path) -> IO[str]:
        lock = self._stack.enter_context(path.open("a"))
        # The Redis of a fleet that was killed takes a moment to follow it.
        patiently = Retrying(
            retry=retry_if_exception_type(BlockingIOError),
            stop=stop_after_delay(2),
            wait=wait_fixed(0.05),
            reraise=True,
        )
        try:
            patiently(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError(
                f"{'a named batch' if self._private else '`goldcage dev`'} is already running in "
                f"{self._settings.home}; "
                "let it end, or give this one another GOLDCAGE_HOME"
            ) from None
        return lock

    def _stop(self) -> None:
        """Workers first, as their last results go out through the rest. A signal cuts it short."""
        try:
            for children in (self._worker_children, self._children):
                for child in children:
                    child.stop()
                for child in children:
                    child.join(_STOP_SECONDS if self._private else None)
            if self._durable and self._redis.settled:
                leftovers.sweep(self.ledger, alone=self._private)
        finally:
            for child in self._children:
                child.stop(signal.SIGKILL)
            self._redis.stop(signal.SIGTERM if self._durable else signal.SIGKILL)
            for child in (*self._children, self._redis):
                child.join()
            self._redis.socket.unlink(missing_ok=True)
