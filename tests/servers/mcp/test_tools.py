"""What the model is told. The server is in this process; the fleet is real."""

import asyncio
import base64
import re
import socket

import anyio
import pytest
from mcp.shared.exceptions import MCPError

from tests.support.agents import Sessions, say
from tests.support.waiting import WAIT, until
from tests.workers.notebook import support as notebook
from tests.workers.sessions.test_figures import home_with_charts

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("sessions")]

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


async def test_the_model_cannot_loosen_what_the_operator_fixed(connect, sessions):
    async with connect(memory_mb=128, timeout=5) as client:
        names = {
            name
            for tool in (await client.list_tools()).tools
            for name in tool.input_schema["properties"]
        }
        assert names == {
            *("sandbox", "user", "cwd", "code", "command", "timeout", "background"),
            *("job", "cursor", "wait", "input", "stop", "path", "offset", "content"),
        }
        for name, value in {"risk": "low", "profile": "listed", "memory_mb": 4096}.items():
            said = await say(client, "run_shell", command="true", failed=True, **{name: value})
            assert f"did not run: {name}: unknown name" in said
        assert not sessions.all()
        said = await say(client, "run_shell", command="true", timeout=6, failed=True)
        assert "at most 5 seconds" in said
        assert await say(client, "run_shell", command="true") == "It ran, and printed nothing."
        with pytest.raises(MCPError, match="did you mean 'run_shell'"):
            await client.call_tool("run_shel", {})
    assert [(each.risk, each.profile, each.memory_mb) for each in sessions.all()] == [
        ("medium", None, 128)
    ]


async def test_the_operator_gives_the_user_and_folder_and_a_call_may_give_others(connect):
    async with connect(cwd="/app") as client:
        assert await say(client, "run_shell", command="echo $USER $PWD", user="") == "sandbox /app"
        assert "user=root" in await say(client, "write_file", path="/x", content="", failed=True)
        root = {"user": "root", "cwd": "/srv/new"}
        await say(client, "write_file", path="note", content="text", **root)
        assert await say(client, "run_shell", command="stat -c %U note", **root) == "root"
        assert await say(client, "run_python", code="print(open('note').read())", **root) == "text"
        assert await say(client, "read_file", path="note", **root) == "text"
        assert await say(client, "list_files", **root) == "note (4 bytes)"


async def test_failures_and_timeouts_are_explained_and_keep_the_sandbox(connect):
    async with connect() as client:
        said = await say(client, "run_shell", command="echo a; echo b >&2; exit 7", failed=True)
        assert said == "a\n\n[stderr]\nb\n\nIt failed with exit code 7."
        assert "NameError" in await say(client, "run_python", code="x = 6; y", failed=True)
        said = await say(
            client, "run_shell", command="echo so far; sleep 99", timeout=5, failed=True
        )
        assert said.startswith("so far\n\nIt was stopped at its time limit of 5 seconds")
        assert "gone" not in said
        assert await say(client, "run_python", code="x") == "[value]\n6"


async def test_the_model_is_told_when_only_its_variables_are_lost(connect):
    async with connect() as client:
        said = await say(client, "run_python", code="x = 1; import os; os._exit(0)")
        assert "variables" in said
        assert "NameError" in await say(client, "run_python", code="x", failed=True)


async def test_long_output_is_cut_and_the_rest_can_be_read(connect):
    async with connect(reply_chars=2000) as client:
        said = await say(client, "run_shell", command="seq 1500; echo warned >&2")
        assert len(said) < 2200
        assert said.startswith("1\n2\n")
        assert said.endswith("1499\n1500\n\n[stderr]\nwarned")
        path, offset, whole = re.search(r"/tmp/outputs/[\w.]+", said)[0], 0, ""
        while offset is not None:
            page = await say(client, "read_file", path=path, offset=offset)
            more = re.search(r"\n\n\[.* offset=(\d+) .*\]$", page)
            whole, offset = whole + page[: more and more.start()], more and int(more[1])
        assert whole.split() == [str(number) for number in range(1, 1501)]

        said = await say(client, "run_shell", command="yes | head -c 5000000")
        assert len(said) < 2400
        assert "Of stdout, 3,951,424 bytes were dropped after the first 524,288." in said
        assert "Of value, 34,482 bytes" in await say(client, "run_python", code="'a' * 100_000")


async def test_files_of_every_kind_get_a_useful_answer(connect):
    async with connect() as client:
        made = f"""
open('a.png', 'wb').write({PNG!r}); open('a.bin', 'wb').write(bytes(9)); open('empty', 'w')
open('wide', 'w', encoding='utf-16').write('καλή'); open('big', 'wb').truncate(2**24)
open('old', 'wb').write(b'caf\\xe9 au lait'); open('two\\nlines\\x1b', 'w')"""
        await say(client, "run_python", code=made)
        _, image = (await client.call_tool("read_file", {"path": "a.png"})).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
        assert await say(client, "read_file", path="wide") == "καλή"
        assert await say(client, "read_file", path="empty") == "[The file has 0 characters.]"
        for path, words in {
            "a.bin": "binary file of 9 bytes",
            "big": "up to 8 MiB",
            "absent": "'absent': No such file",
            "/etc": "Use list_files",
            "nul\0": "refused",
        }.items():
            assert words in await say(client, "read_file", path=path, failed=True)
        said = await say(client, "write_file", path="/usr/x", content="", failed=True)
        assert "You can write in /work" in said
        assert len((await say(client, "list_files")).splitlines()) == 7
        assert "would damage" in await say(client, "read_file", path="old")


async def test_a_connection_that_the_proxy_refused_is_named(connect):
    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        place = f"127.0.0.1:{unlisted.getsockname()[1]}"
        async with connect(profile="listed") as client:
            command = f"curl -sf --noproxy '' http://{place}"
            said = await say(client, "run_shell", command=command, failed=True)
    assert f"A connection to {place} was refused: " in said


@pytest.mark.parametrize("given", [{"timeout": 60}, {}])
async def test_the_policy_holds_and_is_quoted(connect, sessions, given):
    async with connect(profile="tight", **given) as client:
        said = await say(client, "run_shell", command="sleep 99", failed=True)
        assert "time limit of 3 seconds" in said
        said = await say(client, "run_python", code="'forbidden-word'", failed=True)
        assert re.search("refused, and did not run.*no-such-words", said)
    assert sessions.all()[0].lifetime == 900_000


@pytest.mark.timeout(1500)
async def test_figures_and_rich_values_come_back_as_images(connect, fleet, tmp_path):
    image = notebook.image().name
    fleet.start_worker(env=home_with_charts(tmp_path), warm=0)
    drawing = "import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); 'drawn'"
    rich = "import pandas, PIL.Image; display(pandas.Series([7])); PIL.Image.new('RGB', (9, 9))"
    async with connect(fleet.url, image=image, answer_within=600, wait=600) as client:
        for code, said in {drawing: "[value]\n'drawn'", rich: "[display]\n0    7\n"}.items():
            text, shown = (await client.call_tool("run_python", {"code": code})).content
            assert said in text.text
            assert (shown.mime_type, base64.b64decode(shown.data)[:8]) == ("image/png", PNG[:8])
        frame = await say(client, "run_python", code="pandas.DataFrame({'n': [3]})")
    assert frame == "[value]\n   n\n0  3"


async def test_a_worker_that_dies_under_a_call_is_told_of(connect, fleet, ledger, tenant):
    worker, _ = fleet.start_worker(warm=0, lease=6), fleet.start_control()

    def kill():
        Sessions(ledger, tenant).wait_for_a_step()
        worker.kill()

    async with connect(fleet.url, timeout=600) as client, anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, kill)
        said = await say(client, "run_shell", command="sleep 600", failed=True)
    assert "Your sandbox has ended too" in said


async def test_calls_made_at_once_share_one_sandbox(connect, sessions):
    async with connect() as client, anyio.create_task_group() as group:
        for name in "abc":
            group.start_soon(client.call_tool, "write_file", {"path": name, "content": ""})
    assert [each.steps for each in sessions.all()] == [3]


async def test_an_expired_sandbox_is_told_of_before_another_is_used(connect, sessions):
    async with connect(idle=5) as client:
        await say(client, "write_file", path="old", content="")
        until(lambda: sessions.states() == ["expired"], "the expiry")
        said = await say(client, "write_file", path="unwritten", content="", failed=True)
        assert re.search("expired.*was not carried out.*next call starts in a new", said)
        assert sessions.states() == ["expired"]
        said = await say(client, "list_files")
        assert said.startswith("This is a new, empty sandbox")
        assert said.endswith("[The folder is empty.]")


async def test_a_step_that_runs_out_of_memory_keeps_its_sandbox(connect):
    async with connect(memory_mb=64) as client:
        await say(client, "run_shell", command="echo kept >file")
        said = await say(client, "run_python", code="x = b'x' * 2**30\nwhile x: 0", failed=True)
        assert "used up its memory, of at most 64 MiB" in said
        assert await say(client, "run_shell", command="cat file") == "kept"


async def test_a_step_whose_sandbox_ends_says_so_at_once(connect, sessions):
    def close_it():
        sessions.wait_for_a_step()
        sessions.ledger.sessions.close(sessions.all()[0].id)

    async with connect(timeout=600) as client, anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, close_it)
        said = await say(client, "run_shell", command="sleep 600", failed=True)
        assert "Your sandbox has ended too" in said
        assert "new, empty sandbox" in await say(client, "run_shell", command="true")
        assert await say(client, "run_shell", command="echo on") == "on"


async def test_a_cancelled_call_is_stopped(connect, sessions):
    async with connect(timeout=600) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "run_shell", {"command": "sleep 600"})
            await anyio.to_thread.run_sync(sessions.wait_for_a_step)
            group.cancel_scope.cancel()
        with anyio.fail_after(WAIT):
            assert "sleep" not in await say(client, "run_shell", command="ps -e")


async def test_with_no_worker_for_its_risk_nothing_weaker_is_used(connect, sessions):
    async with connect(risk="high", wait=0.2) as client:
        said = await say(client, "run_shell", command="true", failed=True)
        assert "No sandbox was free" in said
    until(lambda: [(each.risk, each.state) for each in sessions.all()] == [("high", "closed")])


async def test_an_outage_is_told_without_the_fleets_address(connect, tmp_path):
    async with connect(f"unix://{tmp_path}/nobody") as client:
        said = await say(client, "run_shell", command="true", failed=True)
        assert "cannot be reached" in said
        assert "nobody" not in said


async def test_parallel_calls_run_in_the_order_they_came(connect):
    async with connect() as client:
        for _ in ("opening", "open"):
            calls = []
            for n in range(5):
                calls += [
                    say(client, "write_file", path="n", content=f"{n}"),
                    say(client, "run_shell", command="cat n"),
                ]
            assert (await asyncio.gather(*calls))[1::2] == list("01234")
