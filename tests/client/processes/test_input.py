import asyncio
import hashlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, AsyncClient, InvalidAction, JobNotFound, ProcessEnded, SessionEnded
from tests.client.processes.support import CAT, read_until, whole
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import ran, shell

LARGE = random.Random(1).randbytes(4 << 20)


def test_bytes_and_text_arrive_in_order_until_it_is_too_late(there):
    process = there.start(Action.shell("cat; exec sleep 9999"))
    for data in ("héllo ", b"\xff\0", bytearray(b"a"), memoryview(b"b"), ""):
        process.write(data)
    process.close_stdin()
    assert read_until(process.logs(follow=True), b"ab") == "héllo ".encode() + b"\xff\0ab"
    with pytest.raises(ProcessEnded, match="is closed"):
        process.write("late")

    process.signal(signal.SIGTERM)
    assert process.result(WAIT).exit_code == 128 + signal.SIGTERM
    for ended in (process, there.process(process.id)):
        with pytest.raises(BrokenPipeError):
            ended.write("later")
        ended.signal(signal.SIGKILL)
        ended.close_stdin()


def test_a_large_input_needs_no_reader_of_the_output(far):
    process = far.start(Action.shell("tee /dev/fd/3 3>&2 | sha256sum"))
    process.write(LARGE)
    process.close_stdin()
    assert process.result(WAIT).stdout.split()[0].decode() == hashlib.sha256(LARGE).hexdigest()


def test_a_write_waits_for_room_and_a_signal_does_not_wait_behind_it(there):
    process = there.start(Action.shell("head -c 1 >/dev/null; echo fed; exec sleep 9999"))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(process.write, LARGE)
        read_until(process.logs(follow=True), b"fed")
        ran(there, shell("true"))
        assert not writing.done()
        process.signal(signal.SIGKILL)
        assert isinstance(writing.exception(WAIT), ProcessEnded)


def test_the_writes_of_threads_are_never_mixed(here):
    process = here.start(Action.command(["tr", "-s", "a-z"]))
    with ThreadPoolExecutor() as pool:
        list(pool.map(process.write, [letter * 400_000 for letter in "abcd"]))
    process.close_stdin()
    assert sorted(whole(process.logs(follow=True))) == list(b"abcd")


def test_awaited_writes_keep_their_order_and_a_cancelled_one_lets_the_next_go(here, way):
    async def main():
        async with AsyncClient(**way) as cage:
            session = await cage.attach(here.id)
            script = "head -c 20; head -c 1 >/dev/null; echo !; until rm go; do sleep .05; done"
            process = await session.start(Action.shell(f"({script}; tr -d x) 2>/dev/null"))
            logs = process.logs(follow=True)
            await asyncio.gather(*(process.write(f"{n} ") for n in range(10)))
            stuck = asyncio.create_task(process.write(b"x" * len(LARGE)))
            while b"!" not in (await anext(logs)).data:
                pass
            stuck.cancel()
            await session.write("go", "")
            await asyncio.gather(process.write("end"), process.close_stdin())
            await logs.aclose()
            return await process.result(WAIT)

    assert asyncio.run(main()).stdout == b"0 1 2 3 4 5 6 7 8 9 !\nend"


def test_a_refusal_by_either_policy_is_raised_at_the_start(site, there):
    with pytest.raises(InvalidAction, match="no-mining"):
        there.start(Action.shell("echo xmrig"))

    def refusal():
        try:
            there.start(Action.shell("echo minerd")).result(WAIT)
        except InvalidAction as error:
            return str(error)

    before = site.policy.read_text()
    site.policy.write_text(before.replace('"xmrig"', '"xmrig", "minerd"'))
    try:
        assert "the worker refused the process" in until(refusal, "the worker to read its policy")
    finally:
        site.policy.write_text(before)


def test_wrong_arguments_are_named(here):
    process, step = here.start(CAT), here.submit(shell("true"))
    for call, said in [
        (lambda: here.start(CAT, tty=(0, 24)), "tty: must be columns and rows"),
        (lambda: process.write(7), "data: must be bytes or text, not int"),
        (lambda: process.write("\ud800"), "data: is not valid UTF-8"),
        (lambda: process.signal("TERM"), "number: must be a Linux signal"),
        (lambda: process.signal(65), "number: must be a Linux signal"),
        (lambda: process.resize(80, 24), "start it with tty=True"),
        (lambda: process.resize(80, -1), "size: must be columns and rows"),
        (lambda: process.logs(since="then"), "since: must be"),
        (lambda: process.logs(since=(-1, 0)), "since: must be"),
    ]:
        with pytest.raises(InvalidAction, match=said):
            call()
    with pytest.raises(JobNotFound, match="is not a process of session"):
        here.process(step.id)


def test_the_sessions_end_ends_its_followers_and_writers(site):
    with site.session() as session:
        process = session.start(CAT)
        logs = process.logs(follow=True)
        process.write("one\n")
        read_until(logs, b"one\n")
    assert whole(logs) == b""
    assert process.state() == "cancelled"
    with pytest.raises(ProcessEnded):
        process.write("two\n")
    with pytest.raises(SessionEnded):
        session.start(CAT)
