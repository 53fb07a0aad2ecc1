"""Describing, making, moving, removing and watching a session's paths, through the clients."""

import asyncio
import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import AsyncClient, FileError, FileEvent, GoldcageError, InvalidAction, SessionEnded
from tests.support.waiting import WAIT
from tests.workers.sessions.support import ran, shell


def created(path, is_directory=False):
    return FileEvent(kind="create", path=path, is_directory=is_directory)


def test_each_call_gives_its_answer_or_the_usual_error(session):
    assert [session.mkdir("a b/&c=", cwd="/tmp") for _ in range(2)] == [True, False]
    ran(session, shell("cd '/tmp/a b'; printf abc >file; ln -s file link"))
    session.move("a b", "/work/made/?d", cwd="/tmp")
    link, file = (session.stat("made/?d/link", follow=follow) for follow in (False, True))
    assert (link.kind, link.target) == ("link", "file")
    assert (file.path, file.size, file.mode) == ("/work/made/?d/file", 3, "644")

    with pytest.raises(FileError, match="give recursive=True") as raised:
        session.remove("made")
    assert (raised.value.errno, raised.value.filename) == (errno.ENOTEMPTY, "made")
    with pytest.raises(IsADirectoryError, match=r"in moving it to 'made/.d/&c='"):
        session.move("made/?d/file", "made/?d/&c=")
    with pytest.raises(FileExistsError):
        session.mkdir("made/?d/file")
    with pytest.raises(InvalidAction, match=r"^recursive: must be True or False"):
        session.remove("made", "false")
    with pytest.raises(InvalidAction, match=r"^destination: "):
        session.move("made", "")
    session.remove("made", recursive=True)
    for call in session.stat, session.remove, session.watch, lambda path: session.move(path, "b"):
        with pytest.raises(FileNotFoundError) as raised:
            call("made")
        assert raised.value.filename == "made"


def test_a_walk_shows_what_was_written_with_its_attributes(shared, session):
    marks = {"user.by": 'Zo\u00eb "\x7f\n'}
    session.write("a/b/c", "abc", attributes=marks)
    assert [each.path for each in session.walk()] == ["/work/a"]
    assert session.walk("a", 2) == [session.stat("a/b"), session.stat("a/b/c")]
    assert session.stat("a/b/c").attributes == marks
    with pytest.raises(NotADirectoryError):
        session.walk("a/b/c")

    async def cleared():
        async with shared.client(AsyncClient) as cage:
            same = await cage.attach(session.id)
            await same.write("a/b/c", "", attributes={})
            return await same.walk("b", cwd="a")

    assert [(each.path, each.attributes) for each in asyncio.run(cleared())] == [
        ("/work/a/b/c", {})
    ]


def test_a_watch_misses_nothing_from_its_return_to_its_close(shared, session):
    with session.watch(recursive=True) as watcher, ThreadPoolExecutor(1) as thread:
        assert watcher.read(wait=0) == session.processes() == []
        session.mkdir("a")
        assert watcher.read(wait=WAIT) == [created("a", True)]
        ran(session, shell(": >>a/b; : >>a/c"))
        assert [next(iter(watcher)) for _ in range(2)] == [created("a/b"), created("a/c")]
        rest = thread.submit(list, watcher)
        watcher.close()
        assert (rest.result(WAIT), watcher.ended, watcher.read()) == ([], True, [])
    assert shared.cage.job(watcher.id).result(WAIT).status == "cancelled"


def test_a_watch_ends_with_its_folder_and_says_if_anything_else_ends_it(session):
    session.mkdir("a")
    watcher = session.watch("a")
    session.remove("a")
    assert list(watcher) == [FileEvent(kind="remove", path=".", is_directory=True)]

    watcher = session.watch()
    ran(session, shell("kill -9 -1"))
    with pytest.raises(GoldcageError, match="stopped: its process ended with code 137"):
        watcher.read(WAIT)

    watcher = session.watch()
    session.close()
    with pytest.raises(SessionEnded):
        list(watcher)


def test_the_same_calls_are_awaited(shared, session):
    async def work():
        async with shared.client(AsyncClient) as cage:
            same = await cage.attach(session.id)
            async with same.watch("/tmp") as watcher:
                await same.mkdir("/tmp/a")
                first = await watcher.read(WAIT)
                *_, about, _ = await asyncio.gather(
                    same.move("/tmp/a", "/tmp/b"), same.stat("/tmp/b"), same.remove("/tmp/b")
                )
                events = aiter(watcher)
                kinds = [(await anext(events)).kind for _ in range(2)]
            return first, about.kind, kinds, [each async for each in events]

    assert asyncio.run(work()) == ([created("a", True)], "directory", ["rename", "remove"], [])
