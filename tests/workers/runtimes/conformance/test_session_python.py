"""A session's Python steps, which behave as a notebook's cells do."""

import pytest

from goldcage import InvalidAction
from goldcage_workers.guest.protocol import MAX_PAYLOAD
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.stepping import Stepping


@shows(Feature.SESSIONS)
def test_variables_are_shared_and_the_last_expression_comes_back(session):
    assert session.value("x = 6") is None
    assert session.value("print(x)\n'ü' * (x - 4)") == "'üü'"
    assert session.value("x;") is None
    assert session.value("__name__, 'Notebook' in vars()") == "('__main__', False)"
    cut = session.value("'a' + 'é' * 100_000 + 'z'")
    assert (cut[:3], cut[-3:], " ... " in cut) == ("'aé", "éz'", True)
    assert len(cut.encode()) <= MAX_PAYLOAD
    said = session.run("python", "'a' + 'é' * 100_000 + 'z'").cuts["value"]
    assert cut.encode()[said.offset :].startswith(b" ... ")
    assert said.size == 200_004 - len(cut.encode()) + len(" ... ")


@shows(Feature.SESSIONS)
def test_a_cells_own_time_zone_holds_for_that_cell(session):
    zone = "__import__('time').strftime('%z')"
    assert session.run("python", zone, env={"TZ": "JST-9"}).value == "'+0900'"
    assert session.value(zone) == "'+0000'"


@shows(Feature.SESSIONS)
def test_a_cells_own_python_variables_hold_for_that_cell(session):
    session.run("shell", "mkdir lib; echo 'x = 7' > lib/mine.py")
    state = "import sys; sys.path, sys.dont_write_bytecode"
    before = session.value(state)
    env = {"PYTHONPATH": "lib", "PYTHONDONTWRITEBYTECODE": "1"}
    cell = session.run("python", "import mine, os; mine.x, os.listdir('lib')", env=env)
    assert cell.value == "(7, ['mine.py'])"
    assert session.value(state) == before


@shows(Feature.SESSIONS)
def test_a_cell_may_repeat_its_sessions_hash_seed_but_not_change_it(sandboxes):
    with Stepping(sandboxes, env={"PYTHONHASHSEED": "1"}) as session:
        assert session.run("python", "x = 5; x", env={"PYTHONHASHSEED": "1"}).value == "5"
        with pytest.raises(InvalidAction, match="session's env"):
            session.run("python", "x = 6", env={"PYTHONHASHSEED": "2"})
        assert session.value("x") == "5"


@shows(Feature.SESSIONS)
def test_a_traceback_shows_the_cells_lines_and_nothing_of_ours(session):
    session.value("def divide(n):\n    return 1 / n")
    step = session.run("python", "before = 1\ndivide(0)\nafter = 1")
    assert (step.status, step.exit_code, step.variables_lost) == ("failed", 1, False)
    lines = step.stderr.splitlines()
    assert [line.split('"')[1][:5] for line in lines if "File " in line] == ["<cell"] * 2
    assert {"    divide(0)", "    return 1 / n"} <= set(lines)
    assert lines[-1] == "ZeroDivisionError: division by zero"
    assert session.value("before, 'after' in vars()") == "(1, False)"
    unparsed = session.run("python", "print('not run')\n1 +")
    assert (unparsed.exit_code, unparsed.stdout, "    1 +\n" in unparsed.stderr) == (1, "", True)


@shows(Feature.SESSIONS)
def test_exit_gives_its_code_and_keeps_the_variables(session):
    session.value("import sys; kept = 1")
    steps = [session.run("python", call) for call in ("sys.exit(7)", "exit()", "sys.exit('why')")]
    assert [(step.exit_code, step.stderr) for step in steps] == [(7, ""), (0, ""), (1, "why\n")]
    assert session.value("kept") == "1"


@shows(Feature.SESSIONS)
def test_arguments_variables_and_input_are_each_steps_own(session):
    cell = "import os, sys; sys.argv[1:], os.getenv('WHOLE'), os.getenv('STEP'), sys.stdin.read(1)"
    env = {"WHOLE": "hidden", "STEP": "own"}
    assert session.value(cell, args=["a"], env=env, stdin=b"xy") == "(['a'], 'hidden', 'own', 'x')"
    assert session.value(cell) == "([], 'session', None, '')"


@shows(Feature.SESSIONS)
def test_childrens_output_is_the_steps_even_after_a_cell_closed_its_own(session):
    session.value("import os, sys; sys.stdout.close(); os.close(2)")
    step = session.run("python", "print('own'); os.system('echo out; echo err >/dev/stderr');")
    assert (step.stdout, step.stderr) == ("own\nout\n", "err\n")


@shows(Feature.SESSIONS)
def test_a_cells_functions_can_be_pickled_and_a_new_module_imported(session):
    session.value("def double(n):\n    return 2 * n")
    assert session.value("import pickle; pickle.loads(pickle.dumps(double))(4)") == "8"
    assert session.run("python", "import late_module").exit_code == 1
    session.write("late_module.py", b"word = 'found'")
    assert session.value("import late_module; late_module.word") == "'found'"
    session.shell('own=$(python3 -m site --user-site); mkdir -p $own; echo "n = 1" >$own/pipped.py')
    assert session.value("import pipped; pipped.n") == "1"


@shows(Feature.SESSIONS)
def test_an_interrupt_keeps_the_variables_and_earlier_cells_children(session):
    session.value("import os, subprocess; old = subprocess.Popen(['sleep', '9030'])")
    cell = """
        new = subprocess.Popen(['sleep', '9031'], start_new_session=True)
        os.system('sleep 9032 & echo begun; sleep 9033'); went_on = True
    """
    step = session.until("begun", "python", cell)
    assert (step.status, step.variables_lost, step.error) == ("cancelled", False, None)
    assert step.stderr.endswith("\nKeyboardInterrupt\n")
    assert "__script__" not in step.stderr
    assert session.sleepers() == {"9030"}
    assert session.value("old.kill(); new.wait(), 'went_on' in vars()") == "(-9, False)"


@shows(Feature.SESSIONS)
def test_an_interpreter_that_will_not_stop_is_killed_and_the_loss_is_told(session):
    cell = """
        import signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print('deaf'); time.sleep(9000)
    """
    session.write("survivor", b"kept")
    step = session.until("deaf", "python", cell)
    assert (step.status, step.variables_lost) == ("cancelled", True)
    assert "variables are lost" in step.error
    fresh = session.run("python", "'signal' in vars(), open('survivor').read()")
    assert (fresh.value, fresh.variables_lost) == ("(False, 'kept')", False)


@shows(Feature.SESSIONS)
def test_an_interpreter_that_dies_is_never_replaced_in_silence(session):
    died = session.run("python", "import os; os._exit(3)")
    assert (died.status, died.exit_code, died.variables_lost) == ("failed", 3, True)
    pid = session.value("import os; gone = 1; os.getpid()")
    session.shell(f"kill -9 {pid}")
    step = session.run("python", "'gone' in vars()")
    assert (step.status, step.value, step.variables_lost) == ("succeeded", "False", True)
    assert "without the earlier variables" in step.error
    assert not session.run("python", "pass").variables_lost


@shows(Feature.SESSIONS)
def test_a_cell_has_the_last_value_earlier_futures_and_the_current_folders_modules(session):
    session.value("from __future__ import annotations\n6 * 7")
    assert session.value("def typed(a: Unknown): pass\n_ + 1") == "43"
    session.write("top.py", b"n = 1")
    session.write("project/inner.py", b"n = 2")
    session.value("import os; os.chdir('project')")
    assert session.value("import top, inner; top.n, inner.n") == "(1, 2)"


@shows(Feature.SESSIONS)
def test_what_a_cell_leaves_behind_does_not_cost_the_variables(session):
    pid = session.value("""
        import os, signal
        def too_slow(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, too_slow); kept = 1; os.getpid()
    """)
    session.shell(f"until grep -q '^State:.S' /proc/{pid}/status; do :; done")  # Between cells.
    session.shell(f"kill -ALRM {pid}")  # As from an alarm that was never called off.
    assert session.value("kept") == "1"
    session.value("import sys; raw = sys.stdout.detach()")
    assert session.run("python", "print(kept)").stdout == "1\n"
    session.value("import builtins; builtins.open = None")
    assert session.value("kept") == "1"
    session.value("import io; builtins.open = io.open")
