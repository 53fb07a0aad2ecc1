"""The same cells go to a session and to a real ipykernel, and must give the same outputs."""

import base64
import os
import re
import sys
from importlib.metadata import version

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.waiting import WAIT
from tests.workers.notebook import support

pytestmark = pytest.mark.timeout(1500)

CELLS = [
    "import IPython; IPython.__version__",
    "import sys\nprint('out'); print('err', file=sys.stderr)\nx = 6\nx * 7",
    "_ + 1",
    "x;",
    "x;  # Still quiet.",
    "1 / 0",
    "1 +",
    "raise KeyError('ü')",
    "!echo hi $x {x + 1}; echo err >&2; exit 3",
    "_exit_code",
    "def shout(word):\n    !echo $word '$$HOME' | tr a-z A-Z\nshout('local')",
    "lines = !printf 'a\\nb\\n'\nlines.n",
    "%%bash\necho out; echo err >&2",
    "%%bash\nexit 2",
    "%%writefile made.py\nprint('ran'); y = 8",
    "%run made.py\ny",
    "%env COLOUR=gold\n!echo $$COLOUR",
    "%time x + 1",
    "%%time\nz = 1",
    "%%capture held\nprint('hidden'); display(1)",
    "held.stdout, len(held.outputs)",
    "%nonesuch",
    "len?",
    "from IPython.display import *\ndisplay(HTML('<b>a</b>'), Markdown('*b*'), Latex('$c$'), 4)",
    "JSON({'a': [1, None, 'ü']})",
    "SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')",
    "%%html\n<i>a</i>",
    "%%javascript\nlet a",
    "display({'application/vnd.own+json': {'base64': 'a'}, 'text/csv': 'a,b'}, raw=True)",
    "class Own:\n    __repr__ = lambda _: 'own'\n    _repr_pdf_ = lambda _: b'%PDF\\xff'\nOwn()",
    "bar = display('0%', display_id=True); display('next'); bar.update(HTML('100%'))",
    "display('gone'); clear_output(); display('kept')",
    "for n in range(3):\n    display(n); clear_output(wait=True)",
    "import asyncio\nasync def say(word):\n    print(word); await asyncio.sleep(0); return word",
    "task = asyncio.create_task(say('task'))\nawait task",
    "task = asyncio.create_task(say('second'))\nawait say('first')",
    "await asyncio.gather(say('a'), say('b'))",
    "await say('a')\ntask = asyncio.create_task(asyncio.sleep(0))\ntask.done()",
    "later = asyncio.get_running_loop().create_future()",
    "later.get_loop().call_soon(later.set_result, 1);",
    "later.result()",
    "async def fail():\n    raise ValueError('awaited')\nawait fail()",
]
WITH_LIBRARIES = [
    "import pandas as pd\npd.DataFrame({'a': [1, 2], 'b': ['<x>', None]})",
    "import PIL.Image\ndisplay(PIL.Image.new('RGB', (3, 2), 'gold'))",
    "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);",
    "%matplotlib inline\nplt.bar(['a'], [1]); plt.show(); display('between'); plt.plot([1]);",
    "figure, _axes = plt.subplots(figsize=(2, 1))\nfigure",
    "%config InlineBackend.figure_formats = ['retina']\nplt.plot([2, 1]);",
]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip="socket", connection_file="kernel.json")
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=argv, language="python")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)  # The sockets' paths are relative, as a long one cannot be bound.
        manager.start_kernel(env={"PATH": os.environ["PATH"], "HOME": str(folder)})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(WAIT)
            yield client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def from_kernel(kernel, cell):
    """Keeps what a notebook would show under the cell, in the terms of a `Result`."""
    seen = {"stdout": "", "stderr": "", "value": None, "exception": None}
    shown, clearing = [], False

    def hear(message):
        nonlocal clearing
        kind, content = message["msg_type"], message["content"]
        data = {name: _decoded(name, each) for name, each in content.get("data", {}).items()}
        display_id = content.get("transient", {}).get("display_id")
        if kind == "stream":
            seen[content["name"]] += content["text"]
        elif kind == "clear_output":
            clearing = content["wait"]
            shown[:] = shown if clearing else []
        elif kind == "update_display_data":
            shown[:] = [(id_, data if id_ == display_id else old) for id_, old in shown]
        elif kind == "display_data" or (kind == "execute_result" and len(data) > 1):
            shown[:], clearing = [*([] if clearing else shown), (display_id, data)], False
        if kind == "execute_result":
            seen["value"] = data["text/plain"]

    reply = kernel.execute_interactive(cell, output_hook=hear, timeout=10 * WAIT)["content"]
    if reply["status"] == "error":
        seen["exception"] = reply["ename"], re.sub(r" \(\S+, line", " (line", reply["evalue"])
    for page in reply.get("payload", ()):
        seen["stdout"] += re.sub(r"\x1b\[[\d;]*m", "", page["data"]["text/plain"]) + "\n"
    return _timeless(seen) | {"displays": [data for _, data in shown]}


def _decoded(media_type, content):
    binary = media_type in ("image/png", "image/jpeg", "application/pdf")
    return base64.b64decode(content) if binary else content


def from_session(session, cell):
    step = session.run("python", cell, timeout=10 * WAIT)
    raised, stderr = step.exception, step.stderr
    assert step.exit_code == (1 if raised else 0)
    if raised:
        stderr = stderr.removesuffix(raised.traceback)
        raised = raised.name, re.sub(r" \(<cell \d+>, line", " (line", raised.message)
    seen = {"stdout": step.stdout, "stderr": stderr, "value": step.value, "exception": raised}
    return _timeless(seen) | {"displays": support.displays(step)}


def _timeless(seen):
    return seen | {"stdout": re.sub(r"[\d.e+]+ [nμm]?s\b", "T", seen["stdout"])}


def test_cells_give_what_ipykernel_gives(ipython, kernel):
    assert ipython.value(CELLS[0]) == repr(version("ipython"))
    for cell in CELLS:
        assert from_session(ipython, cell) == from_kernel(kernel, cell), cell


def test_tables_and_pictures_are_the_same_to_the_byte(ipython, kernel, image):
    folder = support.packages(image)
    if folder.parent.name != f"python3.{sys.version_info.minor}":
        pytest.skip("the kernel borrows the image's libraries, which are for another Python")
    lend = f"import sys; sys.dont_write_bytecode = True; sys.path.insert(0, {str(folder)!r})"
    assert from_kernel(kernel, lend)["exception"] is None
    for cell in WITH_LIBRARIES:
        ours = from_session(ipython, cell)
        assert ours["displays"], cell
        assert ours == from_kernel(kernel, cell), cell
