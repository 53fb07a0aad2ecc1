"""What the conformance suite does not show of sessions: gVisor's variants, idling, and figures."""

import struct

import pytest

from goldcage_workers.agent_link import bundle, idler
from goldcage_workers.guest import protocol
from tests.support.waiting import WAIT, until
from tests.workers.images import built
from tests.workers.stepping import Stepping
from tests.workers.support import is_paused


@pytest.fixture
def session(gvisor, monkeypatch):
    monkeypatch.setattr(idler, "IDLE_SECONDS", 0.02)
    with Stepping(gvisor, {"memory_mb": 128}) as stepping:
        yield stepping


@pytest.mark.parametrize("gvisor", ["gofer", "later"], indirect=True)
def test_a_session_works_on_each_variant(session):
    session.shell("sleep 9001 &")
    session.value("import os; x = 6")
    step = session.until("on", "python", "os.system('echo on; sleep 9002')")
    assert (step.status, session.value("x")) == ("cancelled", "6")
    assert session.sleepers() == {"9001"}
    session.write("a/b", b"c")
    assert (session.read("a/b"), session.run("read", path="/etc/shadow").errno) == (b"c", 13)


def test_a_quiet_session_is_paused_and_wakes_for_its_next_step(session):
    session.value("x = 1")
    session.shell("true")
    until(lambda: is_paused(session.sandbox), "the sandbox to be paused")
    assert session.value("x") == "1"


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("shell", "(sleep 1; date >done) &"),
        ("python", "import threading; threading.Timer(1, open, ['done', 'w']).start()"),
    ],
)
def test_it_is_not_paused_until_its_background_work_is_done(session, kind, source):
    session.run(kind, source)
    until(lambda: is_paused(session.sandbox), "the sandbox to be paused")
    assert [name for name, *_ in session.run("list", path=".").entries] == ["done"]


def test_a_program_that_is_called_passive_does_not_keep_it_running(session):
    session.shell("ln -s /bin/sleep passive-one; ./passive-one 9001 &")
    until(lambda: is_paused(session.sandbox), "the sandbox to be paused")
    assert session.shell("pgrep -cx passive-one").strip() == "1"


def test_the_process_that_waits_for_the_next_command_may_be_killed_or_stopped(session):
    session.value("import os")
    for signal in 9, 19:
        session.shell("true")
        cell = f"""
            [spare] = {{int(p) for p in os.listdir("/proc") if p.isdigit()}} - {{1, os.getpid()}}
            os.kill(spare, {signal})
        """
        session.value(cell)
        assert session.shell("echo on") == "on\n"


def test_cells_can_fork_use_a_pool_and_await(session):
    session.value("def double(n):\n    return 2 * n")
    pool = """
        import multiprocessing
        with multiprocessing.Pool(2) as pool:
            doubled = pool.map(double, [1, 2])
        doubled
    """
    assert session.value(pool) == "[2, 4]"
    forks = "import os\nif child := os.fork():\n    os.waitpid(child, 0)\nbool(child)"
    assert session.value(forks) == "True"
    assert session.value("import asyncio\nawait asyncio.sleep(0, 'woke')") == "'woke'"
    stopped = session.until("on", "python", "print('on'); await asyncio.sleep(9000)")
    assert (stopped.status, stopped.variables_lost) == ("cancelled", False)
    assert session.value("await asyncio.sleep(0, double(2))") == "4"


@pytest.mark.timeout(1500)
def test_each_show_is_a_figure_and_those_past_the_limit_are_told_of(gvisor):
    with Stepping(gvisor, {"image": built.charts()}, env={"TZ": "Asia/Tokyo"}) as session:
        cell = """
            import matplotlib.pyplot as plt, time
            plt.plot([1, 2]); plt.show()
            plt.plot([2, 1]); plt.show(); plt.close()
            plt.figure(figsize=(1, 1)).add_subplot()
            1 / 0
        """
        step = session.run("python", cell, timeout=10 * WAIT)
        widths = [struct.unpack(">I", figure[16:20])[0] for figure in step.figures]
        assert (step.exit_code, [width > 300 for width in widths]) == (1, [True, True, False])
        many = session.run("python", "for _ in range(18): plt.figure(figsize=(1, 1), dpi=10)")
        assert len(many.figures) == protocol.MAX_FIGURES
        assert many.stderr.startswith("2 left out")
        assert many.figures_dropped == 2
        assert session.value("time.tzname[0], plt.get_fignums()") == "('JST', [])"


def test_other_sandboxes_are_given_none_of_a_sessions_code(tmp_path):
    bundle.write_archive(tmp_path / "agent.zip")
    archive = (tmp_path / "agent.zip").read_bytes()
    assert b"class Init" in archive
    assert not any(source in archive for *_, source in bundle.session_code()[1])
