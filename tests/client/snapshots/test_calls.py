"""Snapshots, forks and pauses, as a program sees them over Redis and over HTTP."""

import asyncio
from datetime import timedelta

import pytest

from goldcage import (
    AsyncClient,
    Client,
    InvalidAction,
    Overloaded,
    SessionEnded,
    SnapshotNotFound,
    WaitTimeout,
)
from goldcage_core.contract.live import Port
from goldcage_core.errors import SessionPaused
from goldcage_core.patience import patience
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import python, ran, shell, started


def mostly(way, other):
    """Leaves one way to the full tier, as another test forks by it."""
    ways = [way, pytest.param(other, marks=pytest.mark.slow)]
    return pytest.mark.parametrize("way", ways, indirect=True)


def test_a_deadline_pauses_a_busy_session_and_ends_another(cage, terms):
    with cage.session(**terms, deadline=900, on_deadline="pause") as session:
        cat = session.start(shell("cat", timeout=900))
        session.set_deadline(0)
        until(lambda: session.info().paused, "the session to be paused")
        session.set_deadline(600)
        cat.write("still here")
        cat.close_stdin()
        assert (cat.result(WAIT).stdout, session.info().deadline) == (b"still here", 600)
    with cage.session(**terms) as session:
        session.set_deadline(0)
        with pytest.raises(SessionEnded, match="deadline"):
            session.set_deadline(60)


def test_a_snapshot_is_named_listed_opened_run_and_deleted(cage, way, terms):
    with cage.session(**terms, cwd="/work/app", env={"KEPT": "yes"}) as session:
        ran(session, python("x = 1; open('n', 'w').write('one')"))
        first = session.snapshot("ready", keep=500)
        ran(session, python("x = 2; open('n', 'w').write('two')"))
        second = session.snapshot("ready")
    assert (first.name, first.session, first.memory) == ("ready", session.id, True)
    assert round((first.expires_at - first.created_at).total_seconds(), -2) == 500
    assert second.expires_at - second.created_at > timedelta(days=29)
    assert [(each.id, each.name) for each in cage.snapshots()[:2]] == [
        (second.id, "ready"),
        (first.id, None),
    ]
    assert cage.snapshot("ready") == second

    with cage.session(snapshot=first.id, wait=WAIT) as copy:
        seen = ran(copy, python("import os; x, open('n').read(), os.environ['KEPT']"))
        assert seen.value == "(1, 'one', 'yes')"
        assert (copy.info().snapshot, copy.info().cwd) == (first.id, "/work/app")
    found, missing = cage.map([python("x", snapshot=name) for name in ("ready", "other")], WAIT)
    assert (found.value, missing.status) == ("2", "denied")

    with Client(**way("other")) as stranger:
        assert stranger.snapshots() == []
        assert not stranger.delete_snapshot(first.id)
        for use in (
            lambda: stranger.snapshot(first.id),
            lambda: stranger.session(snapshot=first.id),
            lambda: stranger.submit(shell("true", snapshot="ready")),
        ):
            with pytest.raises(SnapshotNotFound):
                use()

    with pytest.raises(InvalidAction, match="`id` or name, not Snapshot"):
        cage.delete_snapshot(first)
    assert [cage.delete_snapshot(each) for each in (first.id, "ready", "ready")] == [1, 1, 0]
    with pytest.raises(SnapshotNotFound, match="deleted"):
        cage.session(snapshot=second.id)


@pytest.mark.parametrize("name", ["../images", "", "a?b"])
def test_what_is_no_name_names_no_snapshot(cage, name):
    assert not cage.delete_snapshot(name)
    with pytest.raises(SnapshotNotFound):
        cage.snapshot(name)


@mostly("http", "redis")
def test_copies_have_their_parents_state_and_options_and_go_their_own_ways(cage, terms):
    before = cage.snapshots()
    with cage.session(**terms, labels={"task": "7"}, on_idle="pause") as parent:
        ran(parent, python("import random; random.random(); names = []"))
        adder = parent.start(shell("n=0; while read -r m; do echo $((n += m)); done"))
        adder.write("40\n")
        assert next(adder.logs(follow=True)).text == "40\n"
        left, right = parent.fork(2, wait=WAIT)
        with left, right:
            draws = set()
            for n, session in enumerate((parent, left, right)):
                code = f"names.append({n}); print(names, open('f', 'x').name); random.random()"
                result = ran(session, python(code))
                assert result.stdout_text == f"[{n}] f\n"
                draws.add(result.value)
                (process,) = session.processes()
                assert process.pid == adder.pid
                process.write(f"{n}\n")
                process.close_stdin()
                assert process.result(WAIT).stdout_text.endswith(f"4{n}\n")
            assert len(draws) == 3
            options = {"labels", "idle", "lifetime", "on_idle", "memory_mb", "risk", "profile"}
            mine, theirs = (each.info().model_dump(include=options) for each in (left, parent))
            assert mine == theirs
    assert cage.snapshots() == before


@mostly("http", "redis")
def test_a_fork_that_cannot_open_every_copy_leaves_none(site, way, terms):
    with Client(**way("few")) as cage, cage.session(**terms) as parent:
        with pytest.raises(InvalidAction, match="keep: the policy allows 600"):
            parent.snapshot(keep=601)
        # A fork's own snapshot comes down to that, so it is the quota that stops this one.
        with pytest.raises(Overloaded, match="session"):
            parent.fork(3)
        for count in (0, 257, True, "2"):
            with pytest.raises(InvalidAction, match="count: must be a whole number"):
                parent.fork(count)

        step = started(parent)
        with pytest.raises(WaitTimeout, match="not forked"):
            parent.fork(wait=0.05)
        step.cancel()
        ran(parent, shell("true"))
        assert [each.id for each in site.ledger.sessions.page(state="live").items] == [parent.id]
        assert cage.snapshots() == []


def test_a_paused_session_has_no_sandbox_until_it_is_used(site, cage, terms):
    with cage.session(**terms) as session:
        ran(session, python("x = 6"))
        session.pause()
        site.gone(session)
        paused = session.info()
        assert (paused.state, paused.paused, paused.worker) == ("open", True, None)
        session.pause()
        assert session.processes() == []
        with patience(0), pytest.raises(SessionPaused, match="is paused"):  # As for a follower.
            session._sessions.dial(session.id, Port(80), wake=False)
        assert session.info() == paused

        assert ran(cage.attach(session.id), python("x * 7")).value == "42"
        assert not session.info().paused
        session.pause()
    assert (session.state(), session.info().paused) == ("closed", False)
    for call in (session.pause, session.snapshot, session.fork):
        with pytest.raises(SessionEnded):
            call()


@mostly("redis", "http")
def test_calls_that_are_awaited_together_keep_their_order(way, terms):
    async def main():
        async with AsyncClient(**way()) as cage, cage.session(**terms, durable=True) as session:
            _, (copy,), _, taken, _ = await asyncio.gather(
                session.run(python("x = 1")),
                session.fork(),
                session.run(python("x = 2")),
                session.snapshot(),
                session.pause(),
            )
            async with copy:
                assert (await copy.run(python("x"))).value == "1"
                assert (await copy.info()).durable
            assert (await cage.run(python("x", snapshot=taken.id))).value == "2"
            assert (await session.info()).paused
            assert await cage.snapshot(taken.id) in await cage.snapshots()
            assert await cage.delete_snapshot(taken.id)

    asyncio.run(main())
