"""Tasks behave as in Jupyter, and a cell can still run a loop of its own."""

from textwrap import dedent

import pytest

from tests.workers.notebook.support import until_paused
from tests.workers.stepping import Stepping

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def session(either):
    either.value("import asyncio, os, time\nasync def six():\n    return await asyncio.sleep(0, 6)")
    return either


def test_the_cell_that_first_imports_asyncio_can_make_a_task(sandboxes):
    with Stepping(sandboxes) as session:
        assert session.value("import sys; 'asyncio' in sys.modules") == "False"
        cell = "from asyncio import create_task, sleep\ntask = create_task(sleep(0, 6))\nawait task"
        assert session.value(cell) == "6"


@pytest.mark.parametrize(
    "cell",
    [
        "task = asyncio.create_task(six())\nawait task",
        "both = asyncio.gather(six(), six())\n(await both)[0]",
        "asyncio.run(six())",
        "asyncio.get_event_loop().run_until_complete(six())",
        "loop = asyncio.get_event_loop(); n = loop.run_until_complete(six()); loop.close(); n",
        "await six()\nasyncio.run(six())",
        "asyncio.run(six())\nawait six()",
        "try:\n    asyncio.get_running_loop()\nexcept RuntimeError:\n    m = asyncio.run(six())\nm",
        "one = asyncio.current_task(); await six()\nawait asyncio.sleep(0, 6 * (one is asyncio.current_task()))",  # noqa: E501
        "import contextvars; v = contextvars.ContextVar('v')\nv.set(await six())\nv.get()",
    ],
)
def test_a_cell_may_await_or_run_a_loop_itself(session, cell):
    assert session.value(cell) == "6"
    assert session.value("await asyncio.ensure_future(six())") == "6"


def test_a_library_sees_a_running_loop_only_in_a_cell_that_awaits(session):
    asks = """
        import asyncio
        def in_a_loop():
            try:
                return bool(asyncio.get_running_loop())
            except RuntimeError:
                return False
    """
    session.write("asks.py", dedent(asks).encode())
    assert session.value("import asks; asks.in_a_loop()") == "False"
    assert session.value("seen = asks.in_a_loop()\nawait asyncio.sleep(0, seen)") == "True"


@pytest.mark.parametrize(
    "wait", ["asyncio.sleep(0.5)", "asyncio.to_thread(time.sleep, 0.5)"], ids=["timer", "thread"]
)
def test_tasks_run_between_cells_and_only_then_is_the_sandbox_paused(session, wait):
    cell = f"""
        async def work():
            global done
            await {wait}
            done = True
        done, task = False, asyncio.create_task(work())
    """
    session.value(cell)
    until_paused(session)
    assert session.value("done") == "True"


def test_a_server_answers_between_cells(session):
    cell = """
        def answer(_, writer):
            writer.write(b'served'); writer.close()
        server = await asyncio.start_server(answer, '127.0.0.1', 8123)
    """
    session.value(cell)
    assert session.shell("cat </dev/tcp/127.0.0.1/8123") == "served"
    session.value("server.close()")
    until_paused(session)


def test_an_interrupt_unwinds_the_cell_and_spares_other_tasks(session):
    session.value("gate = asyncio.Event(); other = asyncio.create_task(gate.wait())")
    cell = """
        try:
            asyncio.get_running_loop().call_later(0.01, print, 'on')
            await asyncio.sleep(9000)
        finally:
            tidied = await six()
    """
    step = session.until("on", "python", cell)
    assert (step.status, step.exception.name) == ("cancelled", "KeyboardInterrupt")
    assert "await asyncio.sleep(9000)" in step.stderr
    assert "CancelledError" not in step.stderr
    assert session.value("gate.set()\ntidied, await other") == "(6, True)"


def test_a_task_that_blocks_the_loop_costs_one_cell_and_no_variables(session):
    session.value("async def block():\n    time.sleep(9000)\ntask = asyncio.create_task(block())")
    step = session.run("python", "began = True", timeout=0.1)
    assert (step.status, step.variables_lost) == ("timed_out", False)
    assert "blocked the event loop" in step.exception.message
    assert session.value("'began' in vars(), await six()") == "(False, 6)"


def test_a_task_that_exits_between_cells_ends_nothing(session):
    session.value("async def leave():\n    raise SystemExit\ntask = asyncio.create_task(leave())")
    assert session.value("task.exception()") == "SystemExit()"


def test_a_forked_child_gets_a_loop_of_its_own(session):
    cell = """
        ours = asyncio.get_event_loop()
        if not (child := os.fork()):
            os._exit(asyncio.get_event_loop() is ours)
        os.waitpid(child, 0)[1]
    """
    assert session.value(cell) == "0"


def test_cells_go_on_after_one_closes_the_loops_descriptors(sandboxes):
    with Stepping(sandboxes) as session:
        session.value("import asyncio, os; os.closerange(3, 100); kept = 1")
        assert session.value("kept") == "1"


def test_a_named_interpreters_task_keeps_the_sandbox_running_until_it_is_done(plain):
    cell = """
        import asyncio
        async def tick():
            await asyncio.sleep(0.5)
            open("/tmp/ticked", "w").close()
        task = asyncio.create_task(tick())
    """
    plain.value("pass")  # So that it is not the only one.
    plain.value(cell, interpreter_name="ticking")
    until_paused(plain)
    assert plain.read("/tmp/ticked") == b""
