"""Where a step's contract goes beyond Jupyter's: limits, interrupts, figures and exceptions."""

import io
import zipfile

import pytest

from goldcage_core.contract.displays import MAX_DISPLAYS
from goldcage_workers.agent_link.task import Task
from goldcage_workers.guest.session.interpreter import INTERRUPT
from tests.support.waiting import WAIT
from tests.workers.notebook.support import displays, until_paused
from tests.workers.support import Recorder

pytestmark = pytest.mark.timeout(1500)


def test_an_exception_is_structured_and_is_what_stderr_shows(either):
    step = either.run("python", "def fail():\n    raise LookupError('gone')\nfail()")
    assert (step.exception.name, step.exception.message) == ("LookupError", "gone")
    assert step.exception.traceback == step.stderr
    assert (step.stderr.count("File "), "\x1b" in step.stderr) == (2, False)
    assert either.run("python", "raise SystemExit(2)").exception is None
    assert either.run("python", "pass").exception is None


def test_an_exception_that_is_huge_or_cannot_be_printed_still_comes_back(either):
    huge = either.run("python", "raise ValueError('a' + 'é\\ud800' * 10**5 + 'z')").exception
    assert (huge.message[:2], huge.message[-1], " ... " in huge.message) == ("aé", "z", True)
    assert huge.traceback.startswith("Traceback")
    mute = either.run("python", "class Mute(Exception):\n    __str__ = None\nraise Mute")
    assert (mute.exception.name, mute.variables_lost) == ("Mute", False)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("'''\n>>> 1\n'''", repr("\n>>> 1\n")),
        ("open(0).read()", "''"),
        ("type(1), list(range(50))", repr((int, list(range(50))))),
    ],
)
def test_plain_python_means_what_it_did(either, cell, value):
    step = either.run("python", cell)
    assert (step.value, step.displays) == (value, ())


def test_a_cell_keeps_its_blank_lines(either):
    # As a `Task`, because `run` would tidy it.
    task = Task(
        kind="python", source=b'\n\npatch = """\n \n"""\nraise OSError(patch)', timeout=WAIT
    )
    raised = either.stepper.run(task, Recorder()).exception
    assert (raised.message, ", line 6, in" in raised.traceback) == ("\n \n", True)


def test_a_cell_magic_gets_its_blank_lines(ipython):
    ipython.stepper.run(Task(kind="python", source=b"%%writefile a\n \n", timeout=WAIT), Recorder())
    assert ipython.read("a") == b" \n"


@pytest.mark.parametrize("cell", [" \r\n1 is 1", "import asyncio\nawait asyncio.sleep(1 is 2)"])
def test_a_warning_about_the_source_is_given_once(either, cell):
    assert either.run("python", cell).stderr.count("SyntaxWarning") == 1


def test_cells_go_on_after_one_has_removed_every_variable(either):
    either.value("import sys; sys.saved = globals().copy(); globals().clear()")
    steps = [either.run("python", cell) for cell in ("9", "_ + 1")]
    either.value("import sys; globals().update(vars(sys).pop('saved'))")
    assert [(each.value, each.stderr) for each in steps] == [("9", ""), ("10", "")]


def test_only_the_last_values_are_kept_alive(either):
    either.value("import weakref\nclass Large: pass\nalive = weakref.WeakSet()")
    for _ in range(6):
        either.value("alive.add(large := Large()) or large")
    assert int(either.value("len(alive)")) <= 3


def test_a_cells_excepthook_lasts(either):
    either.value("import sys; sys.excepthook = lambda *_: print('hooked')")
    step = either.run("python", "1 / 0")
    either.value("sys.excepthook = sys.__excepthook__")
    assert (step.stdout, step.stderr, step.exit_code) == ("hooked\n", "", 1)


@pytest.mark.parametrize(
    "cell", ["!echo on; sleep 9040\nwent_on = True", "%%bash\necho on; sleep 9040"]
)
def test_a_commands_output_is_live_and_an_interrupt_ends_the_cell(ipython, cell):
    step = ipython.until("on", "python", cell)
    assert (step.status, step.variables_lost, ipython.sleepers()) == ("cancelled", False, set())
    assert ipython.value("'went_on' in vars()") == "False"


@pytest.mark.parametrize(
    "line", ["%run wait.py", f"kept = !kill -{INTERRUPT} $$PPID; exec sleep 9040"]
)
def test_a_cell_does_not_go_on_after_an_interrupt_that_ipython_caught(ipython, line):
    files = {"wait.py": b"import signal; signal.raise_signal(%d)" % INTERRUPT}
    step = ipython.run("python", f"{line}\nwent_on = True", files=files)
    assert step.exception.name == "KeyboardInterrupt"
    assert ipython.value("'went_on' in vars()") == "False"


def test_magics_see_a_functions_variables(ipython):
    cell = """
        def f(n):
            a = !echo $n
            b = %sx echo $n
            c = %time n
            return a, b, c
        f(4)
    """
    assert ipython.value(cell) == "(['4'], ['4'], 4)"


def test_the_values_own_display_is_told_from_the_others(ipython):
    ipython.value("from IPython.display import HTML; rich = HTML('value')")
    step = ipython.run("python", "display(HTML('first')); rich")
    assert (displays(step)[1]["text/html"], step.value_display) == ("value", 1)
    for cell in "display(rich)", "display(rich); 7", "rich;":
        assert ipython.run("python", cell).value_display is None
    every = "get_ipython().ast_node_interactivity = {!r}".format
    ipython.value(every("all"))
    step = ipython.run("python", "rich; 7")
    ipython.value(every("last_expr"))
    assert (len(step.displays), step.value_display) == (1, None)


def test_the_sandbox_is_paused_after_a_script_magic(ipython):
    for _ in range(2):
        assert ipython.run("python", "%%bash\necho a").stdout == "a\n"
        until_paused(ipython)


def test_what_pip_installs_can_be_imported_by_the_same_cell(ipython):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "n = 5")
        files.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        files.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("tiny-1.dist-info/RECORD", "")
    cell = "%pip install --no-index tiny-1-py3-none-any.whl\nimport tiny\ntiny.n"
    assert ipython.value(cell, files={"tiny-1-py3-none-any.whl": wheel.getvalue()}) == "5"


def test_an_update_of_an_earlier_cells_display_is_one_of_this_cells(ipython):
    ipython.value("bar = display(0, display_id=True)")
    step = ipython.run("python", "bar.update(1); bar.update(2)")
    assert displays(step) == [{"text/plain": "2"}]


@pytest.mark.parametrize(
    ("cell", "kept", "dropped", "said"),
    [
        (f"for n in range({MAX_DISPLAYS + 3}): display(n)", MAX_DISPLAYS, 3, "3 left out"),
        ("for n in 5, 5, 1: display({'text/html': 'a' * (n << 20)}, raw=True)", 2, 1, "8 MiB"),
        (
            "display({'no type': ''}, {'a/b+json': object()}, {'a/b': ''}, raw=True)",
            1,
            2,
            "no type",
        ),
    ],
)
def test_displays_past_the_limits_are_counted_and_told_of(ipython, cell, kept, dropped, said):
    step = ipython.run("python", cell)
    assert (step.exit_code, len(step.displays), step.displays_dropped) == (0, kept, dropped)
    assert said in step.stderr


def test_the_latest_displays_make_way_for_a_figure(ipython):
    cell = """
        import matplotlib.pyplot as plt, numpy as np
        for n in 3, 4: display({'text/html': 'a' * (n << 20)}, raw=True)
        plt.figure(figsize=(8, 8)).figimage(np.random.default_rng(0).random((800, 800, 3)));
    """
    step = ipython.run("python", cell, timeout=10 * WAIT)
    kept, drawn = displays(step)
    assert (len(kept["text/html"]), (drawn["image/png"],)) == (3 << 20, step.figures)
    assert (step.displays_dropped, "1 left out" in step.stderr) == (1, True)


@pytest.mark.parametrize("backend", ["inline", "agg"])
def test_figures_are_matplotlibs_alone_and_each_is_kept_once(ipython, backend):
    ipython.value(f"%matplotlib {backend}\nimport matplotlib.pyplot as plt", timeout=10 * WAIT)
    cell = """
        import PIL.Image
        display(PIL.Image.new("L", (1, 1)))
        plt.figure(figsize=(1, 1)); plt.show()
        plt.subplots(figsize=(2, 1))[0]
    """
    step = ipython.run("python", cell)
    blank, drawn = step.figures
    assert [each["image/png"] for each in displays(step)][1:] == [blank, drawn, drawn]
    assert not any(figure in each for figure in step.figures for each in step.displays)
    many = ipython.run("python", "for _ in range(18): plt.figure(figsize=(1, 1), dpi=10)")
    assert (len(many.figures), many.figures_dropped, many.displays_dropped) == (16, 2, 2)
    assert ipython.value("plt.get_fignums()") == "[]"
