"""An image that has no IPython, gets one during the session, or has one that is broken."""

import pytest

from tests.workers.notebook.support import displays
from tests.workers.stepping import Stepping

pytestmark = pytest.mark.timeout(1500)

OWN = "own=$(python3 -m site --user-site); mkdir -p $own; cd $own; "
PACKAGES = "/usr/local/lib/python3*/*-packages"


@pytest.mark.parametrize(
    "cell",
    [
        "%time 1",
        "x = 1\n!ls",
        "x = !ls",
        "len?",
        "%%bash\necho it's",
        "display(1)",
        "get_ipython()",
    ],
)
def test_what_needs_ipython_names_the_mend(plain, cell):
    step = plain.run("python", cell)
    assert step.exit_code == 1
    assert "pip install ipython" in step.stderr
    assert "pip install ipython" in step.exception.message


@pytest.mark.parametrize("cell", ["1 +", "x = 5 %", "displays", "print('%', !)"])
def test_other_mistakes_do_not(plain, cell):
    step = plain.run("python", cell)
    assert (step.exit_code, "IPython" in step.stderr) == (1, False)


def test_one_that_a_step_installs_is_taken_up_with_the_variables(sandboxes, image):
    with Stepping(sandboxes, {"image": image}) as session:
        session.shell(f"mv {PACKAGES}/IPython /opt/IPython", user="root")
        session.value("In = 'mine'\nimport asyncio\nwaits = asyncio.Future()\n6 * 7")
        assert session.run("python", "!echo hi").exception.name == "SyntaxError"
        session.write("token.py", b"raise SystemExit('not the real one')")
        session.shell(OWN + "ln -s /opt/IPython")
        step = session.run("python", "!echo hi\nwaits.set_result(1)\ndisplay(In)\n_, await waits")
        assert (step.stdout, step.value) == ("hi\r\n", "(42, 1)")
        assert displays(step) == [{"text/plain": "'mine'"}]


@pytest.mark.parametrize("early", [True, False], ids=["in the image", "installed later"])
@pytest.mark.parametrize(
    ("source", "why"),
    [("raise ImportError('half')", "half"), ("import os; os.abort()", "crashed")],
    ids=["raises", "crashes"],
)
def test_a_broken_one_leaves_plain_cells_working(sandboxes, early, source, why):
    with Stepping(sandboxes) as session:
        if not early:
            session.value("kept = 1")
        script = f'cd {PACKAGES}; mkdir IPython; echo "{source}" >IPython/__init__.py'
        session.shell(script, user="root")
        step = session.run("python", "import os; 'kept' in vars()")
        assert (step.value, step.stderr, step.variables_lost) == (str(not early), "", False)
        message = session.run("python", "%time 1").exception.message
        assert why in message
        assert "reinstall ipython" in message


def test_one_that_hangs_does_not_cost_a_plain_cell_its_result(sandboxes):
    with Stepping(sandboxes) as session:
        session.value("kept = 1")
        session.shell(OWN + "echo 'import time; time.sleep(9000)' >IPython.py")
        assert session.value("import os; kept", timeout=50) == "1"
