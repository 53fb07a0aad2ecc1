"""Images other than the base, for which the agent brings its own interpreter."""

import subprocess
from dataclasses import replace

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link.greeting import prepare
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support.waiting import WAIT
from tests.workers.support import run, say


@pytest.fixture
def only(shape):
    store = ImageStore(Settings.load().home)
    return lambda *tools: replace(shape, image=narrow(store, shape.image, tools))


def warm(gvisor, shape):
    sandbox = gvisor.start(shape)
    prepare(sandbox.stream, WAIT)
    return sandbox


@pytest.mark.parametrize("gvisor", ["usual", "gofer"], indirect=True)
def test_an_image_without_python_or_a_shell_runs_commands(gvisor, only):
    sandbox = warm(gvisor, only("env", "sort"))
    assert say(sandbox, "", "command", args=["sort"], stdin=lambda: [b"b\na\n"]) == "a\nb\n"


def test_the_agents_interpreter_cannot_be_run_by_any_path(gvisor, only):
    sandbox = gvisor.start(replace(only("env", "sort"), shared=True))
    paths = ["/usr/bin/python3", "/proc/self/exe", "/dev/fd/../exe", "/proc/thread-self/exe"]
    paths += ["/proc/1/exe", "/proc/1/root/usr/bin/python3", "/../../usr/bin/python3"]
    for argv in [[path] for path in paths] + [["env", path] for path in paths[-3:]]:
        outcome, sink = run(sandbox, "", "command", args=[*argv, "-V"])
        assert outcome.exit_code in (126, 127), argv
        # The loader exits 127 too, but only once the interpreter has been started.
        assert b"shared libraries" not in sink.streams["stderr"], argv


@pytest.mark.parametrize(("kind", "program"), [("python", "python3"), ("shell", "bash")])
def test_a_script_with_no_interpreter_is_refused_before_it_begins(gvisor, only, kind, program):
    with pytest.raises(InvalidAction, match=f"the image has no {program}; run a command"):
        run(gvisor.start(only("env", "sort")), "", kind)


@pytest.mark.parametrize("start", [lambda gvisor, shape: gvisor.start(shape), warm])
def test_the_images_own_python_runs_the_script_afresh_each_time(gvisor, only, start):
    sandbox = start(gvisor, replace(only("python3"), shared=True))
    script = "import os, sys; print(hash('a'), sys.argv[1], os.getcwd() in sys.path, end='')"
    first, second = (say(sandbox, script, args=["x"]).split() for _ in range(2))
    assert first[1:] == second[1:] == ["x", "True"]
    assert first[0] != second[0]


def test_a_python_that_ignores_the_hook_is_started_only_with_its_script(gvisor, only, tmp_path):
    shape, rootfs = only("python3"), tmp_path / "rootfs"
    subprocess.run(["cp", "-a", "--reflink=auto", shape.image.rootfs, rootfs], check=True)
    (rootfs / "odd").mkdir()
    (rootfs / "odd/python3").write_text(
        "#!/usr/bin/python3 -I\nimport os, sys\n"
        "os.execv('/usr/bin/python3', ['python3', '-I', *sys.argv[1:]])"
    )
    (rootfs / "odd/python3").chmod(0o755)
    image = replace(shape.image, rootfs=rootfs, env=(("PATH", "/odd"),))
    sandbox = warm(gvisor, replace(shape, image=image))
    assert say(sandbox, "import sys; print(sys.flags.isolated, sys.argv[1])", args=["x"]) == "1 x\n"
