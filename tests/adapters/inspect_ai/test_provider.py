"""What Inspect's own checks leave out."""

import asyncio
from functools import partial
from unittest.mock import AsyncMock, Mock

import anyio
import pytest
from inspect_ai.model._call_tools import tool_call_error
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)

from goldcage import Action, ConfigError, GoldcageError, InvalidAction, SessionNotFound, Unavailable
from goldcage.inspect_ai import GoldcageSandbox, provider
from goldcage.inspect_ai.blame import OWN_DOING
from goldcage.inspect_ai.config import Config
from goldcage_core.contract.processes import MAX_RUNNING
from tests.support.paths import CHECKOUT
from tests.support.waiting import WAIT

pytestmark = pytest.mark.anyio


@pytest.fixture
async def box(found, tenant):
    yield (await GoldcageSandbox.sample_init("task", Config(tenant=tenant), {}))["default"]
    await GoldcageSandbox.task_cleanup("task", None, True)


async def test_a_user_that_the_policy_forbids_is_unsupported(found, tenant):
    config = Config(tenant=tenant, profile="rootless")
    box = (await GoldcageSandbox.sample_init("task", config, {}))["default"]
    with pytest.raises(SandboxUserUnsupportedError, match="root = false"):
        await box.exec(["whoami"], user="root")
    assert (await box.exec(["whoami"], user="1000")).stdout == "sandbox\n"
    await GoldcageSandbox.task_cleanup("task", None, True)


async def test_a_cancelled_command_is_stopped_and_holds_up_no_other(box, sessions):
    async with anyio.create_task_group() as group:
        group.start_soon(box.exec, ["sleep", "600"])
        await anyio.to_thread.run_sync(sessions.wait_for_a_step)
        group.cancel_scope.cancel()
    with anyio.fail_after(WAIT):
        assert "sleep" not in (await box.exec(["ps", "-e"])).stdout


async def test_commands_run_side_by_side_and_with_no_input_read_its_end(box):
    await box.exec(["mkfifo", "pipe"])
    with anyio.fail_after(WAIT):
        read, _ = await asyncio.gather(
            box.exec(["cat", "-", "pipe"]), box.exec(["sh", "-c", "echo met >pipe"])
        )
    assert read.stdout == "met\n"


async def test_a_timeout_kills_its_own_children_and_no_others(box):
    await box.exec(["sh", "-c", "sleep 601 >/dev/null 2>&1 &"])
    with pytest.raises(SandboxTimeoutError) as raised:
        await box.exec(["sh", "-c", "setsid sleep 602 & echo begun; wait"], timeout=3)
    assert raised.value.truncated_output == "begun\n"
    left = (await box.exec(["ps", "-eo", "args"])).stdout
    assert ("sleep 601" in left, "sleep 602" in left) == (True, False)


async def test_a_command_waits_while_the_session_has_all_the_processes_it_may(box, monkeypatch):
    waiting = Action.command(["sleep", "600"])
    others = await asyncio.gather(*(box.session.start(waiting) for _ in range(MAX_RUNNING)))
    start, refused = box.session.start, asyncio.Event()

    async def noting(action):
        try:
            return await start(action)
        except GoldcageError:
            refused.set()
            raise

    monkeypatch.setattr(box.session, "start", noting)
    with anyio.fail_after(WAIT):
        echo = asyncio.ensure_future(box.exec(["echo", "at last"]))
        await refused.wait()
        await others[0].cancel()
        assert (await echo).stdout == "at last\n"


async def test_commands_leave_room_for_the_polls_that_they_wait_on(box, monkeypatch):
    monkeypatch.setattr(provider, "KEPT_FOR_POLLS", MAX_RUNNING - 1)
    narrow = GoldcageSandbox(box.session, Config())
    await box.exec(["mkfifo", "pipe"])
    monkeypatch.setattr(box.session, "start", start := Mock(wraps=box.session.start))
    with anyio.fail_after(WAIT):
        await asyncio.gather(
            narrow.exec(["cat", "pipe"]),
            narrow.exec(["true"]),
            narrow.exec(["tee", "pipe"], concurrency=False),
        )
    assert [each.args[0].argv[0] for each in start.call_args_list][-1] == "true"


async def test_running_out_of_memory_fails_only_the_greedy_command(found, tenant, sessions):
    config = Config(tenant=tenant, memory_mb=128)
    box = (await GoldcageSandbox.sample_init("task", config, {}))["default"]
    await box.exec(["mkfifo", "pipe"])
    bystander = asyncio.ensure_future(box.exec(["cat", "pipe"]))
    await anyio.to_thread.run_sync(sessions.wait_for_a_step)
    assert (await box.exec(["python3", "-c", "x = b'x' * 2**30\nwhile x: 0"])).returncode == 137
    await box.exec(["sh", "-c", "echo spared >pipe"], timeout=int(WAIT))
    assert ((await bystander).returncode, (await bystander).stdout) == (0, "spared\n")
    await GoldcageSandbox.task_cleanup("task", None, True)


async def test_folders_and_arguments_stay_text(box):
    odd = "-a b'$(touch made)\n"
    await box.write_file(f"{odd}/file", "x\r\n")
    assert await box.read_file(f"{odd}/file") == "x\r\n"
    for filler in ([], ["x" * 70_000] * 15):  # With it, the command travels as a script.
        result = await box.exec(["sh", "-c", 'printf %s "$0"; ls', odd, *filler], cwd=odd)
        assert result.stdout == f"{odd}file\n"
    assert not (await box.exec(["test", "-e", "made"])).success
    missing = await box.exec(["touch", "made"], cwd="nowhere")
    assert not missing.success
    assert "nowhere" in missing.stderr


async def test_refusals_are_the_errors_that_inspect_knows(box):
    with override_sandbox_output_limit(1000), pytest.raises(OutputLimitExceededError):
        await box.exec(["seq", "1000"])
    with pytest.raises(PermissionError):
        await box.write_file("/usr/bin/new", "")
    with pytest.raises(PermissionError):
        await box.exec(["./passwd"], cwd="/etc")
    with pytest.raises(PermissionError):
        await box.read_file("/etc/shadow")
    assert "root:" in await box.read_file("/etc/shadow", user="root")
    assert "no user 'nobdy'" in (await box.exec(["whoami"], user="nobdy")).stderr
    assert (await box.exec(["whoami"], user="sandbox")).stdout == "sandbox\n"
    assert (await box.exec(["no-such-program"])).returncode == 127


async def test_a_command_without_a_timeout_has_the_configured_one(box):
    hasty = GoldcageSandbox(box.session, Config(timeout=5))
    with pytest.raises(SandboxTimeoutError) as raised:
        await hasty.exec(["sh", "-c", "echo begun | tee -a runs; sleep 600"])
    assert raised.value.truncated_output == await box.read_file("runs") == "begun\n"


async def test_limits_come_down_to_a_profiles_ceilings(found, tenant, sessions):
    config = Config(tenant=tenant, profile="tight")
    box = (await GoldcageSandbox.sample_init("task", config, {}))["default"]
    with anyio.fail_after(WAIT), pytest.raises(SandboxTimeoutError):
        await box.exec(["sleep", "600"], timeout=900)
    assert sessions.all()[0].lifetime == 900_000
    await GoldcageSandbox.task_cleanup("task", None, True)


@pytest.mark.parametrize("given", [{"lifetime": 3600}, {"idle": 3600}])
async def test_but_one_that_was_asked_for_is_refused(found, tenant, given):
    with pytest.raises(InvalidAction, match="900"):
        await GoldcageSandbox.sample_init(
            "task", Config(tenant=tenant, profile="tight", **given), {}
        )
    await GoldcageSandbox.task_cleanup("task", None, True)


async def test_a_sandbox_that_expires_is_not_the_commands_timeout(found, tenant):
    box = (await GoldcageSandbox.sample_init("task", Config(tenant=tenant, lifetime=8), {}))[
        "default"
    ]
    for call in (partial(box.exec, ["sleep", "600"]), partial(box.read_file, "any")):
        with pytest.raises(GoldcageError, match="lifetime") as raised:
            await call()
        assert tool_call_error(raised.value, "bash") is None
    await GoldcageSandbox.task_cleanup("task", None, True)


@pytest.mark.parametrize("fault", [Unavailable("away"), SessionNotFound("forgotten")])
async def test_an_outage_is_not_told_to_the_model(fault):
    box = GoldcageSandbox(Mock(start=AsyncMock(side_effect=fault)), Config())
    with pytest.raises(GoldcageError) as raised:
        await box.exec(["true"])
    assert tool_call_error(raised.value, "bash") is None


def test_the_endings_that_are_the_models_doing_are_in_the_workers_words():
    said = "".join(path.read_text() for path in (CHECKOUT / "workers").rglob("*.py"))
    assert all(f'"{reason}' in said for reason in OWN_DOING)


async def test_it_works_through_a_gateway(pair, tenant, sessions, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_URL", pair[0].url)
    monkeypatch.setenv("GOLDCAGE_KEY", pair[0].key(tenant))
    box = (await GoldcageSandbox.sample_init("task", None, {}))["default"]
    await box.write_file("a/b", b"\xff\0")
    assert (await box.exec(["cmp", "a/b", "-"], input=b"\xff\0")).success
    assert (await box.exec(["true"], user="nobdy")).returncode == 126
    with override_sandbox_output_limit(1), pytest.raises(OutputLimitExceededError):
        await box.read_file("a/b")
    await GoldcageSandbox.task_cleanup("task", None, True)
    assert sessions.states() == ["closed"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "goldcage.toml"
    text = 'Risk = "HIGH"\r\ncpus = "1.5"\r\n\r\n[ENV]\r\nPort = 80\r\nWho = "Zoë"'
    path.write_bytes(text.encode(encoding))
    assert Config.of(str(path)) == Config(risk="high", cpus=1.5, env={"Port": "80", "Who": "Zoë"})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("env.PYTHON = 3.10", "env.PYTHON: must be text; put it in quotes"),
        ("env.DEBUG = true", "env.DEBUG: must be text; put it in quotes"),
        ("image = 3.10", "image: must be text; put it in quotes"),
        ("timeout = true", "timeout: must be a number"),
        ('env."A=B" = "c"', "env: .*without ="),
    ],
)
def test_a_value_that_would_be_misread_is_refused(tmp_path, line, words):
    (path := tmp_path / "goldcage.toml").write_text(line)
    with pytest.raises(ConfigError, match=rf"goldcage\.toml: {words}"):
        Config.of(str(path))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"memory": 64}, "did you mean 'memory_mb'"),
        ({"risk": "hihg"}, "did you mean 'high'"),
        ({"timeout": 0}, "timeout: must be"),
        ({"idle": 60, "lifetime": 30}, "lifetime"),
        ("compose.yaml", "not Docker's"),
        ("absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_wrong_configuration_is_named(given, words):
    with pytest.raises(ConfigError, match=words):
        Config.of(given)
