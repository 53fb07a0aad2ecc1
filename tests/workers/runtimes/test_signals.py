"""How a worker was started does not show in its actions."""

import signal

import pytest

from goldcage import Action, Client
from tests.support.waiting import WAIT

pytestmark = pytest.mark.needs_setup


def test_an_action_ignores_no_signal_that_its_worker_does(fleet, tmp_path, monkeypatch):
    (tmp_path / "policy.toml").write_text('[profiles.jail]\nmin_risk = "low"')
    monkeypatch.setenv("GOLDCAGE_POLICY", str(tmp_path / "policy.toml"))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        fleet.start_worker("low", runtime="bubblewrap")
    finally:
        signal.signal(signal.SIGHUP, before)
    with Client(fleet.url) as cage:
        result = cage.run(Action.shell("kill -HUP $$", profile="jail"), WAIT)
    assert result.exit_code == 128 + signal.SIGHUP
