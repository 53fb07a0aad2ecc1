"""The shell, commands that outlast their call, background commands, progress and displays."""

import re
from contextlib import asynccontextmanager

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action, AsyncClient, Result
from goldcage_core.contract.displays import Display
from goldcage_core.contract.result import Cut
from goldcage_servers.mcp.output import LAST_LOOK, Output
from goldcage_servers.mcp.replies import Reply, displayed_text
from goldcage_servers.mcp.settings import McpSettings
from tests.support.agents import Conversation, over_http, say
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\x1a\n"


def job_in(said):
    """The arguments that a reply tells the model to go on with."""
    found = re.search(r"check_job with job=(\w+) and cursor=(\d+:\d+)", said)
    assert found, said
    return {"job": found[1], "cursor": found[2]}


async def read_until(clients, said, text):
    """Goes on reading a job through each client in turn. Gives the replies, from `said` on."""
    replies = [said]
    with anyio.fail_after(WAIT):
        while text not in replies[-1]:
            client = clients[len(replies) % len(clients)]
            replies.append(await say(client, "check_job", wait=0.1, **job_in(replies[-1])))
    return replies


@pytest.fixture
def talk(connect):
    @asynccontextmanager
    async def talking(**settings):
        async with connect(mode="auto", **settings) as client:
            yield await Conversation.open(client)

    return talking


@pytest.fixture
def hastily(connect):
    """Says what a server tells a conversation if its calls must answer almost at once."""

    async def saying(conversation, tool, **arguments):
        async with connect(answer_within=2) as client:
            return await say(client, tool, sandbox=conversation.handle, **arguments)

    return saying


@pytest.fixture
def both(pair, key, sessions):
    """One conversation, through each of two gateways."""

    @asynccontextmanager
    async def talking():
        async with over_http(pair[0].url, key) as one, over_http(pair[1].url, key) as other:
            mine = await Conversation.open(one)
            yield mine, Conversation(other, mine.handle)

    return talking


async def test_the_shell_remembers_at_any_gateway(both):
    async with both() as (one, other):
        await say(one, "run_shell", command="mkdir 'a b'; cd 'a b'; export X=6; f() { echo $X; }")
        await say(other, "run_shell", command="exit 3", failed=True)
        await say(one, "run_shell", command="if then", failed=True)
        await say(other, "run_shell", command="sleep 600", timeout=0.5, failed=True)
        assert await say(one, "run_shell", command="echo $X $PWD", cwd="/tmp") == "/tmp"
        for background in (False, True):
            said = await say(other, "run_shell", command="f; pwd", background=background)
            assert "6\n/work/a b" in (await read_until([one], said, "/work"))[-1]


async def test_a_progress_bar_comes_back_as_its_last_state(talk):
    bar = r"for n in range(2001): print(f'\r{n:4}/2000 [{n // 50 * chr(35):40}]', end='')"
    async with talk() as mine:
        assert await say(mine, "run_python", code=bar) == f"2000/2000 [{'#' * 40}]"


def test_by_default_a_call_answers_within_a_minute_and_its_command_may_run_longer():
    settings = McpSettings()
    assert (
        max(settings.wait + 5, settings.answer_within) + 3 * LAST_LOOK < 60 < 90 < settings.timeout
    )


async def test_a_long_command_goes_on_after_its_call_has_answered(talk, hastily, sessions, tenant):
    async with talk() as mine, AsyncClient(tenant=tenant) as cage:
        said = await hastily(
            mine, "run_shell", command="mkfifo go; echo early; cat go; echo late >&2"
        )
        said = (await read_until([mine], said, "early"))[-1]
        assert said.startswith("early\n\nIt is still running.")
        first = job_in(said)

        behind = f"still running: wait for it or stop it with check_job, job={first['job']}"
        assert behind in await hastily(mine, "write_file", path="never", content="", failed=True)
        said = await hastily(mine, "run_shell", command="ls")
        assert behind in said
        second = job_in(said)
        listed = await say(mine, "check_job")
        assert listed == f"job={first['job']}: shell, running\njob={second['job']}: shell, waiting"
        assert "not sent" in await say(mine, "check_job", input="x", wait=0, failed=True, **first)

        session = await cage.attach(sessions.all()[0].id)
        await session.start(Action.shell("echo middle >go"))
        await cage.job(second["job"]).result(WAIT)
        rest = "middle\n\n[stderr]\nlate\n\nIt has finished."
        assert await say(mine, "check_job", **first) == rest
        assert await say(mine, "check_job", job=first["job"]) == f"early\n{rest}"
        assert await say(mine, "check_job", **second) == "go\n\nIt has finished."


async def test_with_no_handle_an_unfinished_command_does_not_pass_for_a_success(connect):
    async with connect(answer_within=2) as client:
        assert job_in(await say(client, "run_shell", command="sleep 600", failed=True))


async def test_with_no_handle_a_call_lasts_for_the_timeout_that_was_set(connect):
    class Hasty(McpSettings):
        answer_within: float = 0.1

    async with connect(defaults=Hasty, timeout=300) as client:
        assert await say(client, "run_shell", command="sleep 0.5; echo done") == "done"


@pytest.mark.parametrize("judge", ["client", "worker"])
@pytest.mark.parametrize("tenant", ["denied-long", "raised-long"])
async def test_the_default_timeout_yields_to_a_rule(connect, monkeypatch, tenant, judge):
    if judge == "worker":
        monkeypatch.delenv("GOLDCAGE_POLICY")
    async with connect() as client:
        assert await say(client, "run_shell", command="echo once >>ran; cat ran") == "once"
        assert "rule" in await say(client, "run_shell", command="true", timeout=61, failed=True)


async def test_a_gateway_that_stops_leaves_the_job_to_another(shared, pair, key, sessions):
    def stop():
        sessions.wait_for_a_step()
        leaving.process.stop()

    with Gateway(shared, shared.env) as leaving:
        async with over_http(leaving.url, key) as client, anyio.create_task_group() as group:
            mine = await Conversation.open(client)
            group.start_soon(anyio.to_thread.run_sync, stop)
            job = job_in(await say(mine, "run_shell", command="sleep 600"))
    async with over_http(pair[0].url, key) as client:
        assert "still running" in await say(client, "check_job", sandbox=mine.handle, wait=0, **job)


async def test_a_cell_that_outlasts_its_call_can_be_stopped(talk, hastily):
    async with talk() as mine:
        said = await hastily(
            mine, "run_python", code="x = 6; print('set'); __import__('time').sleep(600)"
        )
        said = (await read_until([mine], said, "set\n"))[-1]
        said = await say(mine, "check_job", stop=True, **job_in(said))
        assert "It was cancelled" in said
        assert await say(mine, "run_python", code="x") == "[value]\n6"


async def test_a_background_command_is_read_typed_into_and_stopped(both):
    async with both() as (one, other):
        said = await say(one, "run_shell", command="python3 -q", background=True)
        assert "running in the background" in said
        said = (await read_until([other, one], said, ">>>"))[-1]
        assert await say(other, "run_shell", command="echo beside") == "beside"
        assert "in the background, pid " in await say(other, "check_job")

        said = await say(other, "check_job", input="'x' * 3\n", wait=0, **job_in(said))
        said = (await read_until([one, other], said, "xxx"))[-1]
        said = await say(one, "check_job", input="\x03", wait=0, **job_in(said))
        said = (await read_until([other], said, "KeyboardInterrupt"))[-1]
        assert "xxx" not in said

        job = job_in(said)
        assert "in a file" in await say(one, "check_job", input="é" * 2001, failed=True, **job)
        assert "It was cancelled" in await say(other, "check_job", stop=True, **job)
        assert "not sent" in await say(one, "check_job", input="1\n", failed=True, **job)
        assert await say(one, "check_job") == "No command is unfinished."


async def test_a_background_commands_newest_output_is_read_however_much_came_before(talk):
    async with talk(reply_chars=1000) as mine:
        command = "python3 -c 'print((\"x\" * 999 + chr(10)) * 4000)'; echo newest; cat; exit 3"
        said = await say(mine, "run_shell", command=command, background=True)
        job = job_in((await read_until([mine], said, "newest"))[-1])
        said = await say(mine, "check_job", job=job["job"], wait=0)
        assert re.search(r"(?s)newest.*bytes of its output were no longer kept", said)
        said = await say(mine, "check_job", input="\x04", wait=WAIT, failed=True, **job)
        assert said == "It failed with exit code 3."


async def test_a_job_is_its_own_sandboxs_alone(talk):
    async with talk() as mine:
        other = await Conversation.open(mine.client)
        job = job_in(await say(mine, "run_shell", command="sleep 600", background=True))["job"]
        for _ in ("running", "ended"):
            for wrong in (job, "0" * 24, "../x"):
                said = await say(other, "check_job", job=wrong, stop=True, failed=True)
                assert said.startswith("This sandbox has no such job")
            await say(mine, "check_job", job=job, stop=True)
        assert "cursor" in await say(mine, "check_job", job=job, cursor="7", failed=True)


@pytest.mark.parametrize("mode", ["2026-07-28", "legacy"])
async def test_progress_carries_the_last_line(pair, key, sessions, mode):
    heard = []

    async def hear(progress, _, message):
        heard.append(progress)
        if message == "100%":
            session = await cage.attach(sessions.all()[0].id)
            await session.start(Action.shell("touch go"))

    command = r"printf 'first\n 50%%\r100%%\n'; until [ -e go ]; do sleep 0.1; done"
    async with (
        over_http(pair[0].url, key, mode=mode) as client,
        AsyncClient(pair[0].url, key=key) as cage,
    ):
        mine = await Conversation.open(client)
        reply = await mine.call_tool("run_shell", {"command": command}, progress_callback=hear)
    assert reply.content[0].text == "first\n100%"
    assert heard == sorted(set(heard))


def ended(**facts):
    return Result(job_id="", status="succeeded", risk="medium", **facts)


def test_displays_become_images_or_text():
    forms = [
        {"image/jpeg": b"\xff\xd8\xff", "text/plain": b"<Image>"},
        {"text/markdown": b"# Title", "text/plain": b"<Markdown>"},
        {"image/svg+xml": b"<svg/>"},
        *[{"image/png": PNG}] * 100,
        {"text/html": b"<table>", "text/plain": b"frame"},
    ]
    result, reply = ended(displays=tuple(map(Display, forms)), value="frame"), Reply([])
    assert displayed_text(result).splitlines() == [
        "# Title",
        "[image/svg+xml cannot be shown. Make a PNG, or print text.]",
    ]
    reply.show_images(result)
    assert [kind for kind, _ in reply.images] == ["image/jpeg"] + ["image/png"] * 7
    assert reply.paragraphs[-1] == "85 more images are not shown."


@given(st.lists(st.integers(0, 99), min_size=3, max_size=3))
def test_a_cursor_gives_the_rest_of_what_was_kept(numbers):
    whole, read, (head, tail) = bytes(range(100)), numbers[0], sorted(numbers[1:])
    cuts = {"stdout": Cut(offset=head, size=tail - head)} if tail > head else {}
    output = Output.after(f"{read}:0")
    output.add_result(ended(stdout=whole[:head] + whole[tail:], cuts=cuts))
    assert list(output.data["stdout"]) == [n for n in whole[read:] if not head <= n < tail]
    assert output.skipped == 100 - read - len(output.data["stdout"])
    assert output.cursor == "100:0"
