"""Named interpreters, through the clients."""

import asyncio

import pytest

from goldcage import Action, AsyncClient, InvalidAction
from tests.workers.sessions.support import python, ran


def test_each_is_stopped_by_its_name_and_starts_afresh(shared, session):
    def kept():
        steps = [ran(session, python("x = 'x' in vars(); x", interpreter_name=n)) for n in names]
        assert not any(each.variables_lost for each in steps)
        return [each.value for each in steps]

    async def stop(name):
        async with shared.client(AsyncClient) as cage:
            await (await cage.attach(session.id)).stop_interpreter(name)

    names = None, "a+b"
    assert kept() == ["False", "False"]
    session.stop_interpreter()
    assert kept() == ["False", "True"]
    asyncio.run(stop("a+b"))
    assert kept() == ["True", "False"]

    cell = python("", interpreter_name="a")
    for words, call in [
        ("name: '-' is not a valid name", lambda: session.stop_interpreter("-")),
        ("interpreter_name: .* only Python", lambda: Action.shell("", interpreter_name="a")),
        ("interpreter_name: only a session's steps", lambda: shared.cage.submit(cell)),
        ("interpreter_name: only a session's steps", lambda: session.start(cell)),
    ]:
        with pytest.raises(InvalidAction, match=words):
            call()
