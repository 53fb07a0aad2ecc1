"""`run_code`, through E2B's newest code interpreter."""

import base64

import e2b
import pytest
from e2b_code_interpreter import Sandbox

from tests.servers.e2b.support import options


@pytest.fixture(scope="module")
def notebook(site):
    made = Sandbox.create(
        timeout=3600, envs={"A": "1"}, **options(site.gateway, site.gateway.key())
    )
    yield made
    made.kill()


def test_a_cell_streams_its_lines_and_gives_its_value(notebook):
    first = notebook.run_code("import os, sys\nprint('a', 1); sys.stderr.write('b')\nx = 'text'")
    assert (first.logs.stdout, first.logs.stderr, first.results) == (["a 1\n"], ["b"], [])
    second = notebook.run_code("x + os.environ['A'] + os.environ['B']", envs={"B": "2"})
    assert (second.text, second.execution_count) == ("text12", first.execution_count + 1)
    assert notebook.run_code("!pwd").logs.stdout == ["/home/user\r\n"]


def test_rich_results_have_their_fields(notebook):
    code = """
import matplotlib.pyplot as plt, pandas as pd
plt.plot([1, 2]); plt.show()
display({"application/json": {"n": [1]}, "text/x-own": "mine"}, raw=True)
pd.DataFrame({"a": [1, 2]})
"""
    chart, raw, frame = notebook.run_code(code).results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")
    assert (raw.json, raw.extra, raw.is_main_result) == ({"n": [1]}, {"text/x-own": "mine"}, False)
    assert ("<table" in frame.html, frame.is_main_result) == (True, True)


def test_an_exception_is_its_error(notebook):
    error = notebook.run_code("1 / 0").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in error.traceback


def test_a_callers_timeout_interrupts_the_cell_and_keeps_the_variables(notebook):
    notebook.run_code("import time; kept = 7")
    with pytest.raises(e2b.TimeoutException):
        notebook.run_code("time.sleep(3000)", timeout=1)
    assert notebook.run_code("kept").text == "7"


def test_a_command_does_not_wait_for_a_cell(notebook):
    def release(_):
        with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
            notebook.commands.run("true", cwd="/nowhere")
        notebook.commands.run("touch go", cwd="/tmp")

    code = "import os, time\nprint(1)\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)\n2"
    assert notebook.run_code(code, on_stdout=release).text == "2"


def test_each_context_has_variables_and_a_folder_of_its_own(notebook):
    context = notebook.create_code_context(cwd="/tmp")
    notebook.run_code("where = 'default'")
    assert (
        notebook.run_code("import os; where = os.getcwd(); where", context=context).text == "/tmp"
    )
    assert notebook.run_code("where").text == "default"
    assert [each.id for each in notebook.list_code_contexts()] == ["python", context.id]
    notebook.restart_code_context(context)
    assert notebook.run_code("where", context=context).error.name == "NameError"
    notebook.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        notebook.run_code("1", context=context)


def test_bash_remembers_and_other_languages_are_refused_by_name(notebook):
    context = notebook.create_code_context(language="bash", cwd="/etc")
    assert notebook.run_code("x=1; exit 3", context=context).error.value == "exit code 3"
    assert notebook.run_code("echo $x $PWD", context=context).logs.stdout == ["1 /etc\n"]
    notebook.remove_code_context(context)
    with pytest.raises(e2b.SandboxException, match="'java'"):
        notebook.run_code("1", language="java")


def test_a_sandbox_that_is_killed_under_a_cell_is_no_result(tenant):
    sandbox = Sandbox.create("base")
    with pytest.raises(e2b.TimeoutException, match="killed"):
        sandbox.run_code(
            "import time; print(1); time.sleep(3000)", on_stdout=lambda _: sandbox.kill()
        )
