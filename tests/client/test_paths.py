"""An action holds a `Path`'s content as it was when the action was built, or is refused."""

import os

import pytest

from goldcage import Action, Client, InvalidAction
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from tests.support.waiting import WAIT


@pytest.fixture
def cage(door, tmp_path, monkeypatch):
    (tmp_path / "store").mkdir()
    monkeypatch.setenv("GOLDCAGE_STORE", str(tmp_path / "store"))
    with Client(**door.way()) as client:
        yield client


@pytest.fixture
def stored(cage, redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url)) as ledger:
        yield ledger


def overwrite(path, content):
    """As `cp -p` does, which leaves the size and the time as they were."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("size", [100_000, 3 << 20])
def test_later_content_never_passes_for_the_earlier(cage, stored, tmp_path, size):
    (path := tmp_path / "in").write_bytes(earlier := b"1" * size)
    actions = [Action.shell("", files={"in": path}), Action.shell("", stdin=path)]
    overwrite(path, earlier[:-1] + b"2")
    for action in actions:
        with pytest.raises(InvalidAction, match="changed after its action was built"):
            cage.submit(action)
    assert [each.status for each in cage.map(actions, WAIT)] == ["denied"] * 2
    assert list(stored.admin.jobs()) == []

    overwrite(path, earlier)
    assert bytes(stored.intake.action(cage.submit(actions[0]).id).files["in"]) == earlier


def test_a_small_file_is_held_from_the_start(cage, stored, tmp_path):
    (path := tmp_path / "in").write_bytes(b"1")
    action = Action.shell("", stdin=path)
    path.unlink()
    assert stored.intake.action(cage.submit(action).id).stdin == b"1"
