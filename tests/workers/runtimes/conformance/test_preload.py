"""An image's Python starts with the modules that it names, and an action's own still count."""

import json

import pytest

from goldcage_workers.agent_link.greeting import prepare
from goldcage_workers.agent_link.sandbox import Shape
from tests.support.waiting import WAIT
from tests.workers.images import built
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.stepping import Stepping
from tests.workers.support import run

SCRIPT = """
    import json, os, sys
    early = sys.modules.get("early")
    import colorsys
    own = getattr(colorsys, "OWN", False)
    print(json.dumps([early and early.SAW, os.environ.get("SET_EARLY"), own, sys.argv[1:]]))
"""


@pytest.fixture
def look(sandboxes):
    """Gives what the script sees, in a sandbox that was warmed or not."""

    def look(warm, source=SCRIPT, kind="python", **options):
        sandbox = sandboxes.start(Shape(image=built.preloading()))
        try:
            if warm:
                prepare(sandbox.stream, WAIT)
            outcome, sink = run(sandbox, source, kind, args=["x"], **options)
        finally:
            sandbox.destroy()
        assert (outcome.status, sink.streams["stderr"]) == ("succeeded", b"")
        return json.loads(sink.streams["stdout"])

    return look


@shows(Feature.SCRIPTS)
def test_a_warm_interpreter_has_imported_them_before_the_action_came(look):
    trace = {"TRACEPARENT": "00"}
    assert look(True, env=trace) == [{"script": False, "colour": None}, "yes", False, ["x"]]
    assert look(False) == [{"script": True, "colour": None}, "yes", False, ["x"]]
    assert look(True, 'echo "[$SET_EARLY]"', "shell") == []


@shows(Feature.SCRIPTS)
def test_an_actions_own_variables_and_files_mean_what_they_did(look):
    assert look(True, env={"COLOUR": "gold"})[0] == {"script": True, "colour": "gold"}
    assert look(True, env={"GOLDCAGE_PRELOAD": ""})[:2] == [None, None]
    assert look(True, files={"colorsys.py": lambda: [b"OWN = True"]})[:3] == [None, None, True]
    assert look(True, files={"matplotlibrc": list})[0]["script"]
    assert not look(True, files={"helper.py": list})[0]["script"]


@shows(Feature.SESSIONS)
def test_a_sessions_python_starts_with_them(sandboxes):
    with Stepping(sandboxes, {"image": built.preloading()}, env={"COLOUR": "red"}) as session:
        step = session.run("python", "import sys; sys.modules['early'].SAW['colour']")
        assert (step.value, step.stdout, step.stderr) == ("'red'", "", "")
