"""Steps in a real sandbox, through the public client."""

import asyncio
import os
import subprocess
import sys

import pytest

from goldcage import Action, AsyncClient, InvalidAction, SessionEnded, SessionNotFound
from tests.support.waiting import WAIT
from tests.workers.sessions.support import RUNTIMES, python, ran, shell, started

OTHER_PROCESS = """
import sys
from goldcage import Action, Client
with Client(sys.argv[1]) as cage, cage.attach(sys.argv[2]) as session:
    print(session.run(Action.python("x += 1; x")).value)
"""


def test_variables_files_and_processes_persist_in_their_own_session_only(shared):
    with shared.session(env={"WHO": "first"}, labels={"team": "a"}) as session:
        ran(session, python("x = 6"))
        ran(session, shell("echo $WHO >note; sleep 9999 & echo $! >pid"))
        result = ran(session, python("print(x * 7); x"))
        assert (result.stdout, result.value, result.session) == (b"42\n", "6", session.id)
        assert (result.risk, result.runtime) == (shared.risk, RUNTIMES[shared.risk])
        assert result.labels == {"team": "a"}
        with shared.session() as other:
            assert ran(other, shell("ls; echo $WHO")).stdout == b"\n"
            assert b"NameError" in other.run(python("x"), WAIT).stderr
        assert ran(session, shell("kill -0 $(cat pid) && cat note")).stdout == b"first\n"
    assert session.state() == "closed"
    shared.gone(session)


def test_steps_run_in_order_whatever_each_comes_to(session):
    first = session.submit(python("import time; time.sleep(0.3); seen = []"))
    jobs = [session.submit(python(f"seen.append({n}); assert {n} % 3")) for n in range(9)]
    assert ran(session, python("seen")).value == repr(list(range(9)))
    assert first.state() == "succeeded"
    assert [job.state() for job in jobs] == ["failed", "succeeded", "succeeded"] * 3


def test_a_step_has_inputs_and_outputs_of_its_own(session):
    script = "sort in - >out; echo $ONCE"
    given = {"files": {"in": "b\n"}, "stdin": "a\n", "outputs": ["out"], "env": {"ONCE": "1"}}
    result = ran(session, shell(script, **given))
    assert (result.files["out"], result.stdout) == (b"a\nb\n", b"1\n")
    assert ran(session, shell("echo $ONCE; cat")).stdout == b"\n"


def test_a_timeout_stops_the_step_and_keeps_the_session(session):
    ran(session, python("x = 1"))
    for action in (Action.python("while True: pass", timeout=1), shell("sleep 9999", timeout=1)):
        assert session.run(action, WAIT).status == "timed_out"
        assert ran(session, python("x")).value == "1"


def test_a_cancel_stops_one_step_and_keeps_the_session(session):
    ran(session, python("x = 1"))
    running, queued = started(session), session.submit(python("x = 2"))
    queued.cancel()
    running.cancel()
    assert running.result(WAIT).status == queued.result(WAIT).status == "cancelled"
    assert running.result().stdout == b"began\n"
    assert ran(session, python("x")).value == "1"


def test_a_step_that_costs_the_variables_says_so(session):
    ran(session, python("x = 1; open('kept', 'w').close()"))
    result = session.run(python("import os; os._exit(3)"), WAIT)
    assert (result.status, result.exit_code, result.variables_lost) == ("failed", 3, True)
    assert "variables" in result.error
    assert ran(session, python("'x' in dir(), open('kept').read()")).value == "(False, '')"


def test_another_process_attaches_and_leaves_it_open(shared, session):
    ran(session, python("x = 41"))
    argv = [sys.executable, "-c", OTHER_PROCESS, shared.fleet.url, session.id]
    env = os.environ | {"GOLDCAGE_POLICY": str(shared.policy)}
    assert subprocess.check_output(argv, env=env, timeout=WAIT) == b"42\n"
    assert ran(session, python("x")).value == "42"

    with shared.client(tenant="other") as stranger, pytest.raises(SessionNotFound):
        stranger.attach(session.id)
    for wrong in ("0" * 24, "*", ""):
        with pytest.raises(SessionNotFound):
            shared.cage.attach(wrong)


def test_the_async_client_has_the_same_calls(shared):
    async def main(cage):
        async with cage, cage.session(**shared.terms, wait=WAIT) as session:
            await session.write("n", "6")
            job = await session.submit(python("x = int(open('n').read())"))
            again = await cage.attach(session.id)
            assert (await again.run(python("x * 7"), WAIT)).value == "42"
            assert await job.state() == "succeeded"
            assert (await again.read("n"), (await again.list())[0].name) == (b"6", "n")

            waiting = asyncio.create_task(session.run(shell("sleep 9999", timeout=9999)))
            while not shared.ledger.sessions.get(session.id).unfinished:
                await asyncio.sleep(0.01)
            waiting.cancel()
            assert (await session.run(python("x"), WAIT)).value == "6"

            second = await asyncio.create_task(cage.session(**shared.terms, wait=WAIT))
            await second.close()
            assert (await second.state(), await session.state()) == ("closed", "open")
            with pytest.raises(SessionEnded):
                await second.run(python("1"))
        return session

    shared.gone(asyncio.run(main(shared.client(AsyncClient))))


def test_a_refused_step_leaves_the_session_as_it_was(session):
    with pytest.raises(InvalidAction, match=r"memory_mb: .* cannot change"):
        session.run(python("1", memory_mb=64))
    with pytest.raises(InvalidAction, match="expected an Action"):
        session.run("print(1)")
    assert ran(session, python("1")).value == "1"


def test_a_tool_list_holds_for_steps_and_leaves_files_within_reach(shared):
    with shared.session(profile="sorting") as session:
        session.write("in", "b\na\n")
        ran(session, Action.command(["sort", "-o", "out", "in"], timeout=WAIT))
        assert session.read("out") == b"a\nb\n"
        with pytest.raises(InvalidAction, match="python"):
            session.run(python("1"))
        with pytest.raises(FileNotFoundError):
            session.read("/usr/bin/python3")


def test_calls_that_are_awaited_together_run_in_the_order_they_were_made(shared):
    async def main(cage):
        async with cage, cage.session(**shared.terms, wait=WAIT) as session:
            calls = []
            for n in range(6):
                calls += [
                    session.write("log", f"{n}"),
                    session.run(shell("printf r >>log"), WAIT),
                    session.submit(shell("printf s >>log")),
                    session.read("log"),
                ]
            assert (await asyncio.gather(*calls))[3::4] == [b"%drs" % n for n in range(6)]

            # A call waits for the one before it to be accepted, and not for its end.
            slow = asyncio.create_task(session.run(shell("sleep 9999", timeout=9999)))
            dropped = asyncio.create_task(session.run(python("1")))
            behind = asyncio.create_task(session.submit(python("2")))
            await asyncio.sleep(0)
            dropped.cancel()
            job = await asyncio.wait_for(behind, WAIT)
            assert await job.state() == "queued"
            slow.cancel()
            assert (await job.result(WAIT)).value == "2"

    asyncio.run(main(shared.client(AsyncClient)))
