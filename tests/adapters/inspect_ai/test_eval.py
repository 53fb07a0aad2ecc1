"""Whole evaluations with `sandbox="goldcage"`, and a scripted model."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor
from inspect_ai.util import sandbox

from goldcage.inspect_ai import GoldcageSandbox
from tests.support.waiting import SLOWNESS, until

pytestmark = pytest.mark.usefixtures("found", "offline")


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


def scripted(*calls, until=None):
    """A model that makes these calls in turn, then answers with what the last gave.

    It repeats the last call if need be, and stops as soon as a reply holds the text `until`.
    """

    def reply(messages, *_):
        done = [each for each in messages if each.role == "tool"]
        if (done and until in done[-1].text) if until else len(done) == len(calls):
            output = ModelOutput.from_content("mockllm", done[-1].text)
        else:
            output = ModelOutput.for_tool_call("mockllm", *calls[min(len(done), len(calls) - 1)])
        output.usage = ModelUsage()  # Or Inspect would download a tokenizer to count with.
        return output

    return get_model("mockllm/model", custom_outputs=reply, memoize=False)


def evaluate(samples, tools, model, config, **options):
    steps = [use_tools(*tools), generate()]
    task = Task(samples, solver=steps, scorer=includes(), sandbox=("goldcage", config))
    (log,) = eval(task, model, display="none", **options)
    assert log.status == "success", log.error
    return log


def tool_replies(log):
    return [each for each in log.samples[0].messages if each.role == "tool"]


def test_each_sample_has_its_own_files_and_set_up(tenant, sessions):
    samples = [
        Sample("?", target=f"<{n * 7}>", id=f"s{n}", files={"in/n": str(n)}, setup="echo 7 >> by")
        for n in (2, 3, 4)
    ]
    model = scripted(
        ("bash", {"command": "echo $(( $(cat in/n) * $(cat by) )) > product"}),
        (
            "python",
            {"code": "import os; print(os.environ['L'] + open('product').read()[:-1] + '>')"},
        ),
    )
    config = {"tenant": tenant, "memory_mb": 256, "env": {"L": "<"}}
    log = evaluate(samples, [bash(), python()], model, config)

    assert [each.scores["includes"].value for each in log.samples] == ["C"] * 3
    assert sessions.states() == ["closed"] * 3
    assert {(each.labels["sample"], each.memory_mb) for each in sessions.all()} == {
        (f"s{n}", 256) for n in (2, 3, 4)
    }
    assert read_eval_log(log.location).eval.sandbox.config.memory_mb == 256


def test_the_bare_name_is_enough(shared):
    task = Task([Sample("?", target="sandbox")], solver=[use_tools(bash()), generate()])
    model = scripted(("bash", {"command": "whoami"}))
    (log,) = eval(task, model, sandbox="goldcage", display="none")
    assert log.samples[0].output.completion == "sandbox\n"


@pytest.mark.parametrize("tenant", ["one-at-a-time"])
def test_samples_wait_for_their_tenants_quota(tenant, sessions):
    samples = [Sample("?", target="hi") for _ in range(3)]
    model = scripted(("bash", {"command": "echo hi"}))
    log = evaluate(samples, [bash()], model, {"tenant": tenant}, max_samples=3)
    assert [each.scores["includes"].value for each in log.samples] == ["C"] * 3


def test_a_models_mistakes_are_told_to_it_and_the_sample_goes_on(tenant):
    model = scripted(
        ("bash", {"command": "echo forbidden-word"}),
        ("bash", {"command": "echo \0"}),
        ("bash", {"command": "touch script; ./script"}),
        ("bash", {"command": "true " + "x" * 200_000}),
        ("bash", {"command": "python3 -c 'x = b\"x\" * 2**30\nwhile x: 0'"}),
        ("bash", {"command": "ls"}),
    )
    config = {"tenant": tenant, "memory_mb": 128}
    ruled, nul, denied, long, greedy, after = tool_replies(
        evaluate([Sample("?")], [bash()], model, config)
    )
    assert ruled.error.type == "permission"
    assert "no-such-words" in ruled.error.message
    assert nul.error.type == "parsing"
    assert "./script: Permission denied" in denied.text
    assert "Argument list too long" in long.text
    assert "out of memory" in greedy.text
    assert (after.error, after.text) == (None, "script\n")


@pytest.mark.timeout(600)  # They are 15 MB to unpack and start.
def test_inspects_injected_tools_work(tenant):
    model = scripted(
        ("text_editor", {"command": "create", "path": "/work/a.txt", "file_text": "edited"}),
        ("bash_session", {"action": "type_submit", "input": "cat /work/a.txt"}),
        # The shell's reply ends at half a second of silence, which may come before cat's output.
        ("bash_session", {"action": "read"}),
        until="edited",
    )
    tools = [text_editor(), bash_session()]
    log = evaluate([Sample("?")], tools, model, {"tenant": tenant}, message_limit=12)
    last = tool_replies(log)[-1]
    assert (last.function, "edited" in last.text) == ("bash_session", True)


def test_an_interrupted_sample_leaves_no_step_and_no_session(tenant, sessions):
    model = scripted(("bash", {"command": "sleep 600"}))
    log = evaluate([Sample("?")], [bash()], model, {"tenant": tenant}, time_limit=3)
    assert log.samples[0].limit.type == "time"
    assert sessions.states() == ["closed"]


def test_a_failed_set_up_leaves_no_session(tenant, sessions):
    task = Task(
        [Sample("?", setup="echo oh no >&2; false")], sandbox=("goldcage", {"tenant": tenant})
    )
    (log,) = eval(task, scripted(), display="none")
    assert "oh no" in log.error.message
    assert sessions.states() == ["closed"]


@pytest.mark.parametrize("tool", ["bash", "text_editor"])
def test_a_lost_sandbox_is_the_samples_error_and_is_never_replaced(tenant, sessions, tool):
    @solver
    def lose():
        async def solve(state, _):
            sessions.ledger.sessions.lose(sandbox().as_type(GoldcageSandbox).session.id, "it died")
            return state

        return solve

    steps = [lose(), use_tools(bash(), text_editor()), generate()]
    task = Task(
        [Sample("?")], solver=steps, scorer=includes(), sandbox=("goldcage", {"tenant": tenant})
    )
    arguments = {"command": "true"} if tool == "bash" else {"command": "view", "path": "/work"}
    (log,) = eval(task, scripted((tool, arguments)), display="none")
    assert "it died" in log.samples[0].error.message
    assert not log.samples[0].scores
    assert sessions.states() == ["lost"]


def test_a_sample_whose_worker_is_killed_is_retried(fleet, ledger, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_REDIS_URL", fleet.url)
    doomed, replaced = fleet.start_worker(slots=1, warm=0, lease=4 * SLOWNESS), threading.Event()

    @solver
    def slow_at_first():
        async def solve(state, _):
            await sandbox().write_file("pause", "0" if replaced.is_set() else "600")
            return state

        return solve

    def replace_the_worker():
        until(lambda: [job for job in ledger.admin.jobs(status="running") if is_the_tool(job)])
        doomed.kill()
        replaced.set()
        fleet.start_worker(slots=1, warm=0)

    def is_the_tool(job):
        return job.op == "start" and "sleep" in " ".join(ledger.intake.action(job.id).argv)

    steps = [slow_at_first(), use_tools(bash()), generate()]
    task = Task([Sample("?", target="42")], solver=steps, scorer=includes(), sandbox="goldcage")
    model = scripted(("bash", {"command": "sleep $(cat pause); echo $((6 * 7))"}))
    with ThreadPoolExecutor() as threads:
        replacing = threads.submit(replace_the_worker)
        (log,) = eval(task, model, display="none", retry_on_error=1)
        replacing.result()
    (sample,) = log.samples
    assert sample.scores["includes"].value == "C"
    assert ["lost" in each.message for each in sample.error_retries] == [True]


def test_a_kept_sandbox_is_named_and_can_be_ended(tenant, sessions, capsys):
    model = scripted(("bash", {"command": "true"}))
    evaluate([Sample("?")], [bash()], model, {"tenant": tenant}, sandbox_cleanup=False)
    (kept,) = sessions.all()
    assert kept.state == "open"
    assert f"inspect sandbox cleanup goldcage {kept.id}" in capsys.readouterr().out
    asyncio.run(GoldcageSandbox.cli_cleanup(kept.id))
    assert sessions.states() == ["closed"]
