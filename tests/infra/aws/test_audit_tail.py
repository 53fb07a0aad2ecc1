"""The audit log's tail reaches a bucket that is away as its worker leaves."""

import signal

import pytest

from goldcage_workers.aws.member import SPOT_MARGIN
from tests.infra.aws import cloud as clouds
from tests.infra.aws.test_bucket import AUDIT_IN_STORE, keys, s3  # noqa: F401
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup


@pytest.fixture
def leaver(s3, aws, cloud, monkeypatch):  # noqa: F811
    """A worker whose audit segments are answered 503 while `away` is set."""
    usual = cloud._answer_for_s3

    def answer(request, key, body):
        if worker.away and "/audit/" in request.path:
            worker.refused += 1
            return clouds._s3_error(503, "ServiceUnavailable")
        return usual(request, key, body)

    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, AUDIT_IN_STORE, slots=1)
    worker.host, worker.away, worker.refused = host, True, 0
    worker.archived = lambda: keys(s3, "audit/")
    monkeypatch.setattr(cloud, "_answer_for_s3", answer)
    return worker


def tries_again(worker):
    until(lambda: worker.refused > 2 or worker.process.poll() is not None)
    assert worker.process.poll() is None


def test_the_termination_hook_is_held_until_the_log_is_archived(leaver, aws, cloud):
    aws.terminate(leaver.host)
    tries_again(leaver)
    beats = len(cloud.made("RecordLifecycleActionHeartbeat"))
    until(lambda: len(cloud.made("RecordLifecycleActionHeartbeat")) > beats, "a heartbeat")
    assert (leaver.host.id, "leaving") in cloud.hooks
    leaver.away = False
    assert leaver.process.wait(WAIT) == 0
    assert leaver.archived()
    assert (leaver.host.id, "leaving") not in cloud.hooks


def test_a_spot_host_tries_past_the_end_of_its_jobs(leaver):
    leaver.host.interrupt(SPOT_MARGIN)
    tries_again(leaver)
    leaver.away = False
    assert leaver.process.wait(WAIT) == 0
    assert leaver.archived()


def test_after_a_signal_it_tries_until_a_second(leaver):
    leaver.signal(signal.SIGTERM)
    tries_again(leaver)
    leaver.signal(signal.SIGTERM)
    assert leaver.process.wait(WAIT / 2) == 0
    leaver.wait_for("left audit entries in the spool")
