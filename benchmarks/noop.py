"""Runs the real worker with its sandboxes cut out.

It does all else for a job: the claim, the policy, the audit log, the spans and the log line.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk, Status
from goldcage_core.telemetry import logs
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.sandbox import Consumed
from goldcage_workers.agent_link.task import Outcome, Sink, Task
from goldcage_workers.pools import health, runtime_pool, runtime_pools
from goldcage_workers.process import serving
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.settings import WorkerSettings
from tests.support.fleet import Fleet, Process

THREADS = 8


def start_noop_worker(fleet: Fleet, env: dict[str, str]) -> Process:
    process = _Process(fleet, env)
    fleet.processes.append(process)
    process.wait_for("worker ready")
    return process


class _Process(Process):
    def __init__(self, fleet: Fleet, env: dict[str, str]) -> None:
        self.log_path = fleet.folder / f"noop-{len(fleet.processes)}.log"
        with self.log_path.open("wb") as log:
            argv = [sys.executable, "-m", __name__, fleet.url]
            self.process = subprocess.Popen(
                argv, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self.process.pid


def _nothing(*_: object, **__: object) -> None:
    pass


class _NoRuntime(Runtime):
    name, risk = "none", Risk.MEDIUM
    check, sweep = list, int
    start = close = _nothing


def _exchange(sandbox: object, task: Task, sink: Sink) -> Outcome:
    sink.beginning()
    sink.ended()
    return Outcome(status=Status.SUCCEEDED, exit_code=0)


@contextmanager
def without_sandboxes() -> Iterator[None]:
    calls = dict.fromkeys(("hold_until", "kill", "verify"), _nothing)
    sandbox = SimpleNamespace(warm=True, suspended=float, consumed=Consumed, **calls)
    pool = SimpleNamespace(
        take=lambda *_, **__: sandbox,
        give_back=_nothing,
        warm=_nothing,
        idle=int,
        shapes=list,
        close=_nothing,
    )
    gc.set_threshold(50_000)  # As the command line sets it.
    logs.configure()
    with (
        patch.object(runtime_pools, "runtime_named", lambda _, settings: _NoRuntime(settings)),
        patch.object(runtime_pool, "WarmPool", return_value=pool),
        patch.object(health, "probe", _nothing),
        patch.object(exchange, "run", _exchange),
    ):
        yield


def serve(url: str) -> None:
    with without_sandboxes():
        serving.serve(Settings.load(redis_url=url), WorkerSettings.load(slots=THREADS, grace=0))


if __name__ == "__main__":
    serve(sys.argv[1])
