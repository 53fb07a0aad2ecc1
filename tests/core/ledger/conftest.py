import functools
import hashlib
import itertools

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.redis import library
from tests.support import by_hand
from tests.support.by_hand import Holder
from tests.support.saving_by_hand import Saver

# An odd number of microseconds, as backoffs take their jitter from the last digits.
TICKING = """local ticks = 1237 * call("INCR", "test:ticks")
local clock = { 1800000000 + math.floor(ticks / 1e6), ticks % 1e6 }"""


@pytest.fixture
def holder(ledger):
    return Holder(ledger)


@pytest.fixture(params=["no store", "store"])
def stored_or_not(request, redis_server, tmp_path):
    """A ledger that waits for nothing, with a folder store and without one."""
    redis_server.client.config_set("appendonly", "no")
    (folder := tmp_path / "store").mkdir()
    store = str(folder) if request.param == "store" else None
    with Ledger(Settings.load(redis_url=redis_server.url, store=store, redis_patience=0)) as ledger:
        yield ledger


@pytest.fixture
def savers(redis_server, tmp_path):
    """Two workers that can save sessions."""
    (folder := tmp_path / "store").mkdir()
    with Ledger(Settings.load(redis_url=redis_server.url, store=str(folder))) as ledger:
        yield Saver(ledger, "one"), Saver(ledger, "two")


@pytest.fixture
def repeatable(clock, monkeypatch):
    """Ids count up and time passes by the script, so that a seed runs alike at any speed."""
    skewed, numbers = library.script, itertools.count(1)

    @functools.cache
    def ticking(name):
        before, after = skewed(name)[1].split('local clock = call("TIME")')
        text = before + TICKING + after
        return hashlib.sha1(text.encode()).hexdigest(), text

    monkeypatch.setattr(library, "script", ticking)
    monkeypatch.setattr(by_hand, "new_id", lambda: f"{next(numbers):024x}")
