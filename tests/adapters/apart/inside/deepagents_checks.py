"""LangChain's suite over Redis, and what it leaves out through a gateway."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from goldcage import Action, Client, GoldcageError, Overloaded, SessionEnded
from goldcage.deepagents import GoldcageSandbox

WAIT = 120


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with Client() as cage, cage.session() as session:
            yield GoldcageSandbox(session)


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@pytest.fixture(scope="module")
def cage():
    with Client(os.environ["GATEWAY"], key=os.environ["GATEWAY_KEY"]) as client:
        yield client


@pytest.fixture(scope="module")
def box(cage):
    with cage.session() as session:
        yield GoldcageSandbox(session)


def test_an_agent_uses_its_tools(box):
    calls = [
        {"id": "1", "name": "write_file", "args": {"file_path": "/work/a.py", "content": "6 * x"}},
        {"id": "2", "name": "execute", "args": {"command": "python3 a.py"}},
    ]
    turns = [*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")]
    agent = create_deep_agent(Scripted(messages=iter(turns)), backend=box)
    assert "NameError" in agent.invoke({"messages": "Go."})["messages"][-2].text


def test_a_large_result_and_old_messages_leave_the_context_and_are_kept(box):
    call = {"id": "big", "name": "execute", "args": {"command": "seq 100000"}}
    turns = [AIMessage("", tool_calls=[call]), AIMessage("Done.")]
    agent = create_deep_agent(Scripted(messages=iter(turns)), backend=box)
    assert len(agent.invoke({"messages": "Go."})["messages"][-2].text) < 5000
    assert box.execute("grep -cx 50000 /large_tool_results/*").output == "1\n"
    assert box.write("/conversation_history/old.md", "said").error is None


def test_a_write_replaces_a_file_and_a_glob_gives_whole_paths(box):
    for text in ("first", "second"):
        assert box.write("/tmp/in/deep/a.txt", text).error is None
    assert box.download_files(["/tmp/in/deep/a.txt"])[0].content == b"second"
    assert [each["path"] for each in box.glob("*", "/tmp/in").matches] == ["/tmp/in/deep/a.txt"]


def test_the_streams_keep_their_order_and_input_is_empty(box):
    done = box.execute("echo a; echo b >&2; cat; echo c; exit 3")
    assert (done.output, done.exit_code, done.truncated) == ("a\nb\nc\n", 3, False)
    assert "syntax error" in box.execute("fi").output


def test_a_commands_timeout_comes_before_the_backends(box):
    hasty = GoldcageSandbox(box.session, timeout=0.1)
    assert hasty.execute("sleep 600").exit_code == 124
    assert hasty.execute("sleep 0.2", timeout=WAIT).exit_code == 0
    assert hasty.execute("sleep 600", timeout=1).output == "The command timed out.\n"


def test_limits_come_down_to_a_profiles_and_a_cut_is_owned_up_to(cage):
    with cage.session(profile="tight") as session:
        done = GoldcageSandbox(session).execute("seq 10000", timeout=0)
    assert (done.exit_code, done.truncated) == (0, True)
    assert done.output.startswith("1\n")
    assert "[44,798 bytes were dropped here]" in done.output
    assert done.output.endswith("\n10000\n")


async def test_a_search_or_a_listing_that_is_cut_is_an_error(cage):
    with cage.session(profile="tight") as session:
        box = GoldcageSandbox(session)
        box.execute("seq -f 'needle %g' 1000 >hay")
        for found in (box.grep("needle", "/work"), await box.als("/usr/bin")):
            assert "too much" in found.error
        assert [each["line"] for each in box.grep("needle 1000", "/work").matches] == [1000]


def test_what_the_model_can_mend_is_in_the_response(box):
    denied = box.execute("echo forbidden-word")
    assert denied.exit_code == 126
    assert "rule" in denied.output
    files = [("/usr/new", b""), ("/tmp", b""), ("/tmp/a\0", b""), ("/tmp/fine", b"")]
    errors = [each.error for each in box.upload_files(files)]
    assert errors == ["permission_denied", "is_directory", "invalid_path", None]


async def test_commands_run_side_by_side_and_a_cancelled_one_is_stopped(box):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    box.execute("mkfifo begun held")
    async with asyncio.timeout(WAIT):
        long = asyncio.create_task(box.aexecute("exec 3>held; echo met >begun; sleep 600"))
        ended = asyncio.create_task(box.aexecute("cat held"))
        assert (await box.aexecute("cat begun")).output == "met\n"
        long.cancel()
        assert (await ended).exit_code == 0


def test_a_full_quota_is_waited_out(monkeypatch):
    with Client(tenant="one-job") as cage, cage.session() as session:
        other, start = session.start(Action.shell("sleep 600")), session.start

        def making_room(action):
            try:
                return start(action)
            except Overloaded:
                other.cancel()
                raise

        monkeypatch.setattr(session, "start", making_room)
        assert GoldcageSandbox(session).execute("echo at last").output == "at last\n"
        assert other.state() == "cancelled"


def test_a_session_that_ends_is_an_error_and_never_a_response(cage):
    with cage.session() as session, ThreadPoolExecutor() as pool:
        box = GoldcageSandbox(session)
        box.execute("mkfifo begun")
        running = pool.submit(box.execute, "echo >begun; sleep 600")
        box.execute("cat begun")
        session.close()
        assert isinstance(running.exception(), GoldcageError)
        with pytest.raises(SessionEnded):
            box.download_files(["/etc/passwd"])


def test_an_async_session_is_refused():
    with pytest.raises(TypeError, match="Client's"):
        GoldcageSandbox(object())
