"""`Session.shell` through the clients. The conformance suite has what a shell outlives."""

import asyncio

import pytest

from goldcage import Action, AsyncClient, InvalidAction
from tests.support.waiting import WAIT
from tests.workers.sessions.support import shell as plain


def test_shells_are_independent_and_a_named_one_is_any_clients(shared, session):
    one, other = session.shell("build"), session.shell()
    assert one.run("cd /tmp; a=one; exit 3", timeout=WAIT).exit_code == 3
    other.submit("a=other", timeout=WAIT)
    show = "echo ${a-none} $PWD"
    assert other.run(show, timeout=WAIT).stdout == b"other /work\n"
    assert session.shell().run(show).stdout == session.run(plain(show)).stdout == b"none /work\n"
    assert session.start(one.action(show)).result(WAIT).stdout == b"one /tmp\n"

    async def elsewhere():
        async with shared.client(AsyncClient) as cage:
            again = (await cage.attach(session.id)).shell("build")
            return await asyncio.gather(again.run("a+=!"), again.run(show, wait=WAIT))

    assert asyncio.run(elsewhere())[1].stdout == b"one! /tmp\n"


def test_each_run_has_its_own_variables_and_trace(session):
    shell = session.shell()
    shell.run("export A=shells")
    runs = [shell.run("echo $A $TRACEPARENT", env=env) for env in ({"A": "own"}, {})]
    assert [each.stdout.split()[0] for each in runs] == [b"own", b"shells"]
    assert [each.trace_id.encode() in each.stdout for each in runs] == [True, True]
    assert runs[0].trace_id != runs[1].trace_id


def test_what_a_shell_cannot_do_is_refused(shared, session):
    for words, call in [
        ("shell_name: '../up' is not a valid name", lambda: session.shell("../up")),
        ("cwd: a shell keeps its own folder", lambda: session.shell().run("", cwd="/tmp")),
        ("shell_name: a shell runs only shell", lambda: Action.python("", shell_name="a")),
        ("shell_name: only a session", lambda: shared.cage.run(Action.shell("", shell_name="a"))),
    ]:
        with pytest.raises(InvalidAction, match=words):
            call()
