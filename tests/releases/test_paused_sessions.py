"""The scripts of 926f843, which its clients, workers and reapers run, meet a paused session."""

import functools
import hashlib
import subprocess
from contextlib import contextmanager

import pytest

from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.contract.options import DAY
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.intake import Intake
from goldcage_core.ledger.redis import library
from tests.releases.fixture import RELEASE
from tests.support.by_hand import Clock
from tests.support.paths import CHECKOUT
from tests.support.saving_by_hand import Saver

LIBRARY = ("_keys", "_queue", "_outbox", "_life", "_sessions", "_steps", "_batches", "_workers")
# Only the way in which calls are packed is today's.
CALLS = """if not args.calls then return run(ARGV) end
args = setmetatable(args.calls[1], { __index = args.common })
return { run(ARGV) }"""


@functools.cache
def source(name):
    path = f"{RELEASE}:producers/goldcage/_ledger/scripts/{name}.lua"
    return subprocess.check_output(["git", "show", path], cwd=CHECKOUT, text=True)


def released_script(name):
    parts = *map(source, LIBRARY), "local function run(ARGV)", source(name), "end", CALLS
    text = "\n".join(parts)
    return hashlib.sha1(text.encode()).hexdigest(), text


@pytest.fixture
def released(redis_server, clock):
    """Within it, the ledger runs that release's scripts, on the same clock."""

    @contextmanager
    def scripts():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(library, "script", released_script)
            # That release's answer to a submit names no queue.
            receipt = Intake._receipt
            patch.setattr(Intake, "_receipt", lambda a, b, c: receipt(a, b | {"queue": ""}, c))
            Clock(redis_server.client, patch)
            yield

    return scripts


@pytest.fixture
def worker(redis_server, tmp_path):
    with Ledger(Settings.load(redis_url=redis_server.url, store=str(tmp_path))) as ledger:
        yield Saver(ledger, "new")


def test_they_end_it_neither_while_it_is_paused_nor_for_that_time(worker, released, clock):
    hold = worker.open_saved(on_idle="pause", idle=10, lifetime=300)
    worker.release(hold)
    clock.advance(29 * DAY)
    with released():
        worker.ledger.reaper.reap()
        assert worker.session(hold).state == "open"
    worker.ledger.sessions.resume(hold.job.id)
    worker.resume()
    clock.advance(200)
    with released():
        assert worker.session(hold).state == "open"
        clock.advance(200)
        assert worker.session(hold).state == "expired"


@pytest.mark.parametrize("moving", [False, True])
def test_their_steps_resume_it_and_run_in_order(worker, released, moving):
    hold = worker.open()
    worker.release(hold, resume=moving)
    with released():
        for script in ("first", "second"):
            worker.step(hold.job.id, Action.shell(script))
    if not moving:
        worker.ledger.reaper.reap()
    worker.resume()
    assert [worker.echo(worker.steps.begin()) for _ in range(2)] == ["first", "second"]


def test_their_close_leaves_nothing_waiting_or_stored(worker, released):
    hold, ledger = worker.open(), worker.ledger
    jobs = worker.start(hold), worker.run(hold)
    saved = worker.release(hold, resume=True).saved
    with released():
        ledger.connection.script("session", id=hold.job.id, ending="closed")
    assert worker.restores.claim(worker.restores.fetch()) == "stale"
    assert not ledger.connection.redis.exists("goldcage:unfinished:default")
    assert [worker.state(each.job.id) for each in jobs] == ["cancelled"] * 2
    assert not ledger.snapshots.existing([saved])


def test_a_resume_that_they_give_up_is_made_again(worker, released, clock):
    hold = worker.open()
    worker.release(hold, resume=True)
    worker.restores.take()
    clock.advance(700)
    with released():
        terms = {"limit": 50, "claim_within": 1, "image_within": 1, "max_memory": 1}
        worker.ledger.connection.script("reap", max_tries=1, **terms)
    assert worker.restores.fetch() is None
    worker.ledger.reaper.reap()
    assert worker.session(worker.resume()).worker == "new"
