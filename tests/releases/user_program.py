"""What a user's program does with the client, in the public names of 926f843 alone.

`test_upgraded_fleet.py` runs these tests in another process, so as to choose whose client they
import. The fleet has the policy of the stored data.
"""

import asyncio
import errno
import json
import os
import secrets
from pathlib import Path

import pytest

import goldcage
from goldcage import Action, AsyncClient, Client, FileInfo

GIVEN = json.loads(os.environ["GIVEN"])
WAIT = GIVEN["wait"]
PLACE = {"profile": GIVEN.get("profile"), "risk": GIVEN.get("risk")}
"""The options that lead to the worker under test."""
LARGE = bytes(range(256)) * 4097


def shell(script, **options):
    return Action.shell(script, **PLACE, **options)


@pytest.fixture(scope="module", params=["redis", "gateway"])
def address(request):
    return GIVEN[request.param]


@pytest.fixture(scope="module")
def cage(address):
    with Client(**address) as client:
        yield client


def test_the_client_is_the_one_that_was_asked_for():
    assert Path(goldcage.__file__).parent == Path(GIVEN["client"])


def test_a_job_takes_and_returns_files(cage):
    script = "cat - small large > out; echo $WORD; printf '\\xff' >&2; exit 7"
    files = {"small": b"\0", "large": LARGE}
    action = shell(script, stdin="in", files=files, env={"WORD": "é"}, outputs=["out", "absent"])
    result = cage.run(action, WAIT)
    assert (result.status, result.exit_code) == ("failed", 7)
    assert (result.stdout_text, result.stderr) == ("é\n", b"\xff")
    assert result.files["out"] == b"in\0" + LARGE
    assert list(result.file_errors) == ["absent"]
    assert [attempt.worker for attempt in result.attempts] == [GIVEN["worker"]]


def test_a_job_is_followed_and_cancelled(cage):
    key = secrets.token_hex()
    job = cage.submit(shell("echo began; sleep 600", key=key, timeout=600))
    log = job.logs(follow=True)
    assert next(log).text == "began\n"
    assert cage.job(job.id).state() == "running"
    with pytest.raises(goldcage.WaitTimeout) as late:
        job.result(0)
    with pytest.raises(goldcage.KeyConflict) as conflict:
        cage.submit(shell("true", key=key))
    assert late.value.job_id == conflict.value.job_id == job.id
    job.cancel()
    assert list(log) == []
    result = job.result(WAIT)
    assert (result.status, result.stdout) == ("cancelled", b"began\n")


def test_a_named_batch_resumes(cage):
    name, actions = secrets.token_hex(), [shell(f"echo {number}") for number in range(3)]
    first = cage.map(actions, wait=WAIT, name=name)
    assert [next(first).stdout, next(first).stdout] == [b"0\n", b"1\n"]
    first.close()
    assert [each.stdout for each in cage.map(actions, wait=WAIT, name=name)] == [b"1\n", b"2\n"]
    cage.delete_batch(name)


def test_a_session_keeps_variables_and_files(cage):
    with cage.session(**PLACE, env={"WORD": "kept"}, idle=90.5, wait=WAIT) as session:
        session.write("a b/large", LARGE)
        session.write("a b/-empty", "")
        assert session.run(Action.python("import os; word = os.environ['WORD']")).value is None
        step = cage.attach(session.id).submit(Action.python("word")).result(WAIT)
        assert (step.value, step.session) == ("'kept'", session.id)
        assert session.run(Action.shell("wc -c < 'a b/large' > size")).status == "succeeded"
        assert session.read("/work/size", limit=8) == b"%d\n" % len(LARGE)
        assert session.read("a b/large") == LARGE
        assert session.list("a b") == [
            FileInfo(name="-empty", kind="file", size=0),
            FileInfo(name="large", kind="file", size=len(LARGE)),
        ]

        for call, arguments, builtin, number in [
            (session.read, ["absent"], FileNotFoundError, errno.ENOENT),
            (session.read, ["size", 0], OSError, errno.EFBIG),
            (session.write, ["a b", "text"], IsADirectoryError, errno.EISDIR),
            (session.list, ["size"], NotADirectoryError, errno.ENOTDIR),
        ]:
            with pytest.raises(builtin) as error:
                call(*arguments)
            assert isinstance(error.value, goldcage.FileError)
            assert (error.value.errno, error.value.filename) == (number, arguments[0])
        with pytest.raises(goldcage.InvalidAction, match="no payroll"):
            session.run(Action.shell("read payroll.csv"))
        assert session.state() == "open"

    with pytest.raises(goldcage.SessionEnded) as ended:
        session.run(Action.shell("true"))
    assert (ended.value.reason, ended.value.session_id) == ("closed", session.id)


def test_the_async_client_runs_jobs_and_sessions(address):
    async def main():
        async with AsyncClient(**address) as cage:
            job = await cage.submit(shell("echo one"))
            assert [chunk.text async for chunk in job.logs(follow=True)] == ["one\n"]
            results = cage.map([shell("echo two")], wait=WAIT)
            assert [each.stdout async for each in results] == [b"two\n"]
            async with cage.session(**PLACE, wait=WAIT) as session:
                _, step, content = await asyncio.gather(
                    session.write("in", "three"),
                    session.run(Action.shell("cp in out")),
                    session.read("out"),
                )
                assert (step.status, content) == ("succeeded", b"three")

    asyncio.run(main())


def test_refusals_arrive_as_their_exceptions(cage):
    with pytest.raises(goldcage.JobNotFound):
        cage.job("0" * 24).result(0)
    with pytest.raises(goldcage.SessionNotFound):
        cage.attach("0" * 24)
    with pytest.raises(goldcage.InvalidAction, match="absent"):
        cage.submit(Action.shell("true", image="absent"))
    with pytest.raises(goldcage.InvalidAction, match="no personal data online"):
        cage.session(profile="tracker", labels={"data": "personal"})
    (refused,) = cage.map([Action.shell("true", profile="absent")], wait=WAIT)
    assert (refused.status, refused.job_id) == ("denied", "")


def test_the_gateway_refuses_a_revoked_key_and_a_tenant_at_its_quota():
    url, action = GIVEN["gateway"]["url"], shell("true", delay=3600)
    with pytest.raises(goldcage.AuthenticationError), Client(url, key=GIVEN["revoked"]) as cage:
        cage.submit(action)
    with Client(url, key=GIVEN["limited"]) as cage:
        job = cage.submit(action)
        with pytest.raises(goldcage.Overloaded) as full:
            cage.submit(action)
        job.cancel()
    assert full.value.retry_after > 0


def test_the_released_adapters_find_a_ceiling_in_a_refusal(address):
    # The one private name: that release's MCP and Inspect adapters parse the refusal with it.
    from goldcage._client.attended import within_ceiling

    async def main():
        async with AsyncClient(**address) as cage:

            async def open_for(seconds):
                return seconds, await cage.session(profile="small", lifetime=seconds, wait=WAIT)

            async def run_for(seconds):
                return seconds, (await session.run(Action.shell("true", timeout=seconds))).status

            lifetime, session = await within_ceiling("lifetime", 28_800, open_for)
            async with session:
                assert lifetime == 900
                assert await within_ceiling("timeout", 3600, run_for) == (20, "succeeded")

    asyncio.run(main())
