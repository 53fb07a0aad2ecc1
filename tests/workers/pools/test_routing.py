"""Where a job goes: by its image, its kind, and the worker's own policy."""

import pytest

from goldcage import Action, Risk, WaitTimeout
from goldcage_core.contract.status import Status
from goldcage_core.errors import ConfigError
from goldcage_core.ledger.records import Report
from goldcage_workers.runtimes.registry import drivers_for
from tests.support.by_hand import Hand
from tests.support.waiting import WAIT, until


def test_a_job_waits_for_a_worker_that_has_its_image(cage, hand, ledger):
    ledger.admin.announce_image("charts")
    job = cage.submit(Action.shell("draw", image="charts"))
    assert hand.fetch() is None
    assert ledger.admin.overview().queues[1].queued == 1
    with pytest.raises(WaitTimeout, match="no worker at medium risk has 'charts'"):
        job.result(wait=0)
    assert Hand(ledger, "other", "medium[charts]").echo() == "draw"


@pytest.mark.parametrize(
    ("queues", "state"),
    [([], "queued"), (["medium"], "error"), (["medium", "medium[charts]"], "queued")],
)
def test_it_ends_only_if_there_is_a_pool_and_none_of_it_has_the_image(
    cage, ledger, clock, queues, state
):
    ledger.admin.announce_image("charts")
    job = cage.submit(Action.shell("draw", image="charts"))
    for seconds in (0, 100, 100):
        assert job.state() == "queued"
        clock.advance(seconds)
        for queue in queues:
            Hand(ledger, queue, queue).beat()
        ledger.reaper.reap()
    assert job.state() == state
    if state == "error":
        assert "no worker has the image 'charts'" in job.result(0).error


def test_a_pause_covers_every_queue_of_its_risk(cage, ledger):
    ledger.admin.announce_image("charts")
    cage.submit(Action.shell("draw", image="charts"))
    other = Hand(ledger, "other", "medium[charts]")
    ledger.admin.pause(Risk.MEDIUM)
    assert other.fetch() is None
    ledger.admin.pause(Risk.MEDIUM, False)
    assert other.echo() == "draw"


def test_workers_that_disagree_cannot_pass_a_job_round_for_ever(hand):
    job = hand.submit(Action.shell("true"))
    move = {"began": False, "error": "elsewhere", "move": (Risk.MEDIUM, "medium")}
    states = [hand.take().finish(Status.DENIED, Report(), **move) for _ in range(4)]
    assert (states, hand.state(job)) == (["queued"] * 3 + ["denied"], "denied")


@pytest.mark.needs_setup
def test_the_workers_policy_wins_and_follows_edits(cage, fleet, ledger, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[[rules]]\ntext = ["payroll"]\nmin_risk = "high"\n')
    worker = fleet.start_worker(env={"GOLDCAGE_POLICY": policy})

    job = cage.submit(Action.shell("echo payroll"))
    Hand(ledger, "strong", "high").echo()
    raised = job.result(WAIT)
    assert raised.risk == "high"
    assert "raised to high by the worker's policy" in raised.reasons[-1]
    assert [(each.worker, bool(each.began_at)) for each in raised.attempts] == [
        (worker.id, False),
        ("strong", True),
    ]
    assert [record.id for record in ledger.admin.jobs(risk=Risk.HIGH)] == [job.id]

    def after_edit(text, event):
        policy.write_text(text)
        until(lambda: cage.run(Action.shell("true"), WAIT) and worker.events(event), event)
        return cage.run(Action.shell("echo payroll", retries=3), WAIT)

    denied = after_edit('[[rules]]\ntext = ["payroll"]\ndeny = true\n', "policy reloaded")
    assert (denied.status, denied.stdout, len(denied.attempts)) == ("denied", b"", 1)
    assert after_edit("[[rul", "policy edit refused").status == "denied"


def test_a_driver_is_never_used_above_its_risk():
    assert drivers_for(Risk.MEDIUM, "gvisor-docker") == ["gvisor-docker"]
    with pytest.raises(ConfigError, match="does not serve high risk"):
        drivers_for(Risk.HIGH, "bubblewrap")
