"""A real worker holds jobs to its own copy of the policy, which may be edited as it runs."""

import pytest

from goldcage import Action, Client
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup

STRICT = """
[profiles.brief]
max_timeout = 0.5
[profiles.private]
tenants = ["support"]
[[rules]]
name = "no mining"
text = ["xmrig"]
deny = true
[[rules]]
labels = ["pii"]
min_risk = "high"
"""


def test_a_lax_producer_gains_nothing(fleet, ledger, write, monkeypatch):
    fleet.start_worker(warm=0, env={"GOLDCAGE_POLICY": write(STRICT)})
    monkeypatch.setenv("GOLDCAGE_POLICY", str(write("[profiles.brief]\n[profiles.private]", "lax")))
    with Client(fleet.url) as cage:
        for action, why in [
            (Action.shell("echo xmrig"), "denied by rule 'no mining'"),
            (Action.shell("echo ran", profile="private"), "may not use 'private'"),
        ]:
            result = cage.run(action, WAIT)
            assert (result.status, result.stdout) == ("denied", b"")
            assert why in result.error
        assert cage.run(Action.shell("sleep 30", profile="brief"), WAIT).status == "timed_out"
        job = cage.submit(Action.shell("true", labels=["pii"]))
        until(lambda: ledger.results.standing(job.id).job.risk == "high", "the job to go up")
        assert job.state() == "queued"


def test_a_good_edit_takes_effect_and_a_bad_one_changes_nothing(cage, fleet, write):
    worker = fleet.start_worker(warm=0, env={"GOLDCAGE_POLICY": write("version = 1")})

    def status():
        return cage.run(Action.shell("echo xmrig"), WAIT).status

    assert status() == "succeeded"
    write(STRICT)
    until(lambda: status() == "denied", "the edit to take effect")
    write(STRICT.replace("deny", "denny"))

    def refused():
        assert status() == "denied"
        return worker.events("policy edit refused")

    assert "did you mean 'deny'" in until(refused, "the edit to be refused")[0]["cause"]
    assert status() == "denied"
