import pytest

from goldcage import Action, Client
from tests.support.waiting import WAIT
from tests.workers.egress import whole_way

pytestmark = pytest.mark.needs_setup


@pytest.mark.parametrize(("risk", "runtime"), [("medium", "gvisor"), ("low", "bubblewrap")])
def test_the_server_gets_the_secret_and_nothing_else_does(
    risk, runtime, fleet, redis_server, tmp_path, monkeypatch
):
    whole_way.check(risk, runtime, fleet, redis_server, tmp_path, monkeypatch)


def test_an_action_whose_secret_is_missing_never_begins(fleet, redis_server, tmp_path, monkeypatch):
    (tmp_path / "policy.toml").write_text(whole_way.POLICY.format(risk="medium", port=1))
    monkeypatch.setenv("GOLDCAGE_POLICY", str(tmp_path / "policy.toml"))
    monkeypatch.setenv("GOLDCAGE_MAX_TRIES", "1")
    worker = fleet.start_worker(slots=1, warm=0)
    with Client(redis_server.url) as cage:
        result = cage.run(Action.shell("true", profile="tracker"), WAIT)
    assert (result.status, result.attempts[0].began_at) == ("error", None)
    assert result.error.startswith("cannot use the secret TOKEN: set its variable")
    assert "TOKEN from env:REAL_TOKEN" in worker.wait_for("attempt failed")["cause"]
