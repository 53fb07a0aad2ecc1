"""An embedded fleet has a store that nobody had to set."""

import os
import subprocess

import pytest

from goldcage import Action
from goldcage_core.config import embedded
from goldcage_core.config.discovery import find_store
from goldcage_core.config.settings import Settings
from goldcage_core.contract.content import has_store
from goldcage_core.objectstore import open_store
from goldcage_infra.embedded.fleet import Fleet
from tests.support.waiting import WAIT

pytestmark = pytest.mark.needs_setup

DATA = os.urandom(2 << 20)
OWNER, STRANGER = 61001, 61002


def test_a_client_that_knows_only_the_socket_uses_it_and_the_audit_log_stays_out(alone):
    store = alone.home / "stores/dev/v1"
    with alone.dev(), alone.client() as cage:
        job = cage.submit(Action.shell("cp in out", files={"in": DATA}, outputs=["out"]))
        assert job.result(wait=WAIT).files["out"] == DATA
        assert list(store.glob(f"jobs/{job.id}/in/*"))
        assert job.id.encode() in alone("audit", "export").stdout
        assert "there is no store" in alone.refusal("image", "push", "base")
    assert os.listdir(store) == ["jobs"]
    assert job.id.encode() in alone("audit", "export", str(alone.home / "audit/archive")).stdout
    assert not embedded.store_note(embedded.name_in(alone.url)).exists()


def test_it_is_found_by_discovery_and_before_dev_starts_and_a_setting_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_HOME", str(tmp_path))
    monkeypatch.delenv("GOLDCAGE_REDIS_URL", raising=False)
    url = f"unix://{embedded.socket_of(embedded.durable_name(tmp_path, 'dev'))}"
    assert not has_store()
    assert find_store(Settings.load(redis_url=url)) == str(tmp_path / "stores/dev")
    assert find_store(Settings.load(redis_url=url, store="/mine")) == "/mine"
    (tmp_path / "dev.json").write_text(f'{{"redis_url": "{url}", "pid": {os.getpid()}}}')
    assert has_store()
    assert find_store(Settings.load(redis_url="redis://127.0.0.1:1")) is None


def test_clients_find_the_store_that_a_fleet_was_given(tmp_path):
    (given := tmp_path / "given").mkdir()
    with Fleet(Settings.load(home=tmp_path, store=str(given)), durable=True, private=False) as dev:
        assert find_store(Settings.load(redis_url=dev.url)) == str(given)
    assert not (tmp_path / "stores").exists()


def test_only_the_user_who_ran_sudo_this_time_can_use_it(tmp_path, monkeypatch):
    def can(user, *argv):
        # From inside, as the test's own folders are closed to all but root.
        as_user = {"user": user, "group": 0, "extra_groups": [], "cwd": tmp_path / "stores"}
        return subprocess.run(argv, capture_output=True, **as_user).returncode == 0

    for user, other in ((OWNER, STRANGER), (STRANGER, OWNER)):
        monkeypatch.setenv("SUDO_UID", str(user))
        with Fleet(Settings.load(home=tmp_path), durable=True, private=False) as dev:
            open_store(Settings.load(redis_url=dev.url)).put("jobs/a/in/0", [b"mine"])
        assert can(user, "cat", "dev/v1/jobs/a/in/0")
        assert can(user, "touch", "dev/v1/jobs/a/in/1")
        assert not can(other, "cat", "dev/v1/jobs/a/in/0")
        assert not can(other, "ls", "dev")


def test_a_run_removes_its_store_and_that_of_one_that_was_killed(alone):
    (alone.folder / "in").write_bytes(DATA)
    stores, long = alone.home / "stores", ("--", "sh", "-c", "echo began; sleep 600")
    with alone.start("run", "-f", "in", *long) as doomed:
        assert doomed.stdout.readline() == b"began\n"
        (left,) = stores.iterdir()
        assert list(left.glob("v1/jobs/*/in/*"))
        with Fleet(Settings.load(home=alone.home), durable=False, private=True):
            pass
        assert list(stores.iterdir()) == [left]
        doomed.kill()
        doomed.wait(WAIT)
    alone("run", "-f", "in", "-o", "out", "--", "cp", "in", "out")
    assert (alone.folder / "out").read_bytes() == DATA
    assert not list(stores.iterdir())
    assert not embedded.store_note(left.name).exists()
