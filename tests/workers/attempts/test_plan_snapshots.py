"""What a worker makes of a job from a snapshot, whatever its producer made of it."""

from types import SimpleNamespace

import pytest

from goldcage import Action, InvalidAction, Risk
from goldcage_core.contract.ids import new_id
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.snapshots import binding
from goldcage_core.policy import Policy
from goldcage_workers.attempts.plan import Misplaced, judge
from tests.support.by_hand import POLICY, Hand, Holder
from tests.support.images import store_folder as store_folder
from tests.support.snapshots import saver as saver

MEDIUM = SimpleNamespace(risk=Risk.MEDIUM, runs_wasm=False)
ACTION = Action.shell("true", snapshot="ready")


def claimed(ledger, action, decision, queue="medium-saved"):
    ledger.submit(action, decision, Submission(id=new_id(), tenant="default", lane="lane"))
    return Hand(ledger, queue=queue).take()


def test_a_job_that_is_sent_up_still_waits_for_a_worker_that_restores(ledger, saver):
    saver.take({"layers/0": b"files"}, name="ready")
    claim = claimed(ledger, *binding.Binder(ledger.snapshots, POLICY, "default").decide(ACTION))
    with pytest.raises(Misplaced) as moved:
        judge(claim, claim.spec(), Policy(default_risk="high"), MEDIUM)
    assert moved.value.destination == ("high", "high-saved")


def test_so_does_the_opening_of_a_durable_session(ledger):
    (holder := Holder(ledger, queue="medium-saved")).ask(durable=True)
    claim = holder.take()
    with pytest.raises(Misplaced) as moved:
        judge(claim, claim.spec(), Policy(default_risk="high"), MEDIUM)
    assert moved.value.destination == ("high", "high-saved")


def test_a_producer_cannot_have_a_snapshot_restored_below_its_risk(ledger, saver):
    record = saver.take({"layers/0": b"files"}, name="ready", risk="high").record
    understated = record.model_copy(update={"risk": Risk.MEDIUM})
    claim = claimed(ledger, ACTION, binding.judge(ACTION, understated, POLICY, "default"))
    with pytest.raises(Misplaced, match="its snapshot was taken at high"):
        judge(claim, claim.spec(), POLICY, MEDIUM)


def test_a_job_that_names_a_snapshot_never_starts_empty(ledger):
    claim = claimed(ledger, ACTION, POLICY.decide(ACTION), queue="medium")
    with pytest.raises(InvalidAction, match="'ready' was deleted"):
        judge(claim, claim.spec(), POLICY, MEDIUM)
