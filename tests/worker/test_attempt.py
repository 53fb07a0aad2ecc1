"""One attempt on real gVisor, with failures of our own put in its way."""

import time
from contextlib import closing

import pytest

from goldcage import Action
from goldcage._audit import AuditLog
from goldcage._policy import PolicyFile
from goldcage._settings import Settings
from goldcage_workers.attempt import Attempt, Workshop
from goldcage_workers.images import ImageStore
from goldcage_workers.lease import Lease
from goldcage_workers.live_log import LogSender
from goldcage_workers.sandboxes.base import SandboxStartError
from goldcage_workers.sandboxes.registry import runtime_named
from goldcage_workers.station import Station


@pytest.fixture
def audit(tmp_path):
    with AuditLog(Settings(home=tmp_path), "worker") as opened:
        yield opened


@pytest.mark.parametrize(("failures", "ending", "doubted"), [(2, "succeeded", 0), (3, "error", 1)])
def test_a_sandbox_that_fails_to_start_is_tried_again(
    hand, audit, monkeypatch, failures, ending, doubted
):
    settings, doubts = Settings.load(), []
    runtime, images = runtime_named("gvisor", settings), ImageStore(settings.home)
    start, faults = runtime.start, [SandboxStartError("no luck")] * failures

    def unlucky(*args, **kwargs):
        if faults:
            raise faults.pop()
        return start(*args, **kwargs)

    with closing(Station(runtime, images, warm=0, warm_mb=0, fit=list, on_change=list)) as station:
        monkeypatch.setattr(runtime, "start", unlucky)
        monkeypatch.setattr(station.health, "doubt", lambda: doubts.append(1))
        job, workshop = (
            hand.submit(Action.shell("true")),
            Workshop(policy=PolicyFile(None), audit=audit, logs=LogSender()),
        )
        attempt = Attempt(workshop, station, Lease(hand.take(), time.monotonic() + 600))
        assert attempt.run() == ending
    assert len(doubts) == doubted
    assert hand.state(job) == ("succeeded" if ending == "succeeded" else "queued")
