"""One attempt on real gVisor, with failures of our own put in its way."""

import time
from contextlib import closing

import pytest

from goldcage import Action
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.policy import PolicyFile
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.attempts.context import AttemptContext
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.live_log import LogSender
from goldcage_workers.attempts.runner import AttemptRunner
from goldcage_workers.images.store import ImageStore
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.runtimes.registry import runtime_named
from tests.core.audit.support import entries

pytestmark = pytest.mark.needs_setup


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

    with closing(
        RuntimePool(runtime, images, warm=0, warm_mb=0, fit=list, on_change=list)
    ) as runtime_pool:
        monkeypatch.setattr(runtime, "start", unlucky)
        monkeypatch.setattr(runtime_pool.health, "doubt", lambda: doubts.append(1))
        job, context = (
            hand.submit(Action.shell("true")),
            AttemptContext(policy=PolicyFile(None), audit=audit, logs=LogSender()),
        )
        attempt = AttemptRunner(context, runtime_pool, Lease(hand.take(), time.monotonic() + 600))
        assert attempt.run() == ending
    assert len(doubts) == doubted
    assert hand.state(job) == ("succeeded" if ending == "succeeded" else "queued")


def test_each_entry_is_written_before_what_it_tells_of(hand, audit, tmp_path, monkeypatch):
    settings, seen = Settings.load(), {}
    runtime, images = runtime_named("gvisor", settings), ImageStore(settings.home)

    def look(when):
        seen.setdefault(when, entries(tmp_path)[-1]["event"])

    def script(name, *raw, **args):
        look(name)
        return send(name, *raw, **args)

    hand.submit(Action.shell("true"))
    context = AttemptContext(policy=PolicyFile(None), audit=audit, logs=LogSender())
    lease = Lease(hand.take(), time.monotonic() + 600)
    send = lease.claim.connection.script
    with closing(
        RuntimePool(runtime, images, warm=0, warm_mb=0, fit=list, on_change=list)
    ) as runtime_pool:
        attempt = AttemptRunner(context, runtime_pool, lease)
        monkeypatch.setattr(lease.claim.connection, "script", script)
        monkeypatch.setattr(attempt.stages, "running", lambda: look("run"))
        assert attempt.run() == "succeeded"
    assert seen == {"begin": "opened", "run": "began", "finish": "ended"}
