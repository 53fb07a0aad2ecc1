"""An image with the base's Python has its scripts run by forks. They cannot tell."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import pytest

from goldcage_workers.agent_link import greeting
from goldcage_workers.guest import likeness
from goldcage_workers.images import elf
from goldcage_workers.images.files import inside
from tests.workers.support import run, say

LOOK = """
import os, site, sys, time
print(hash("a"))
print(sys.executable, sys.prefix, [each for each in sys.path if ".start" not in each], sys.flags)
print(time.tzname, site.execusercustomize.__name__, vars(sys).get("marks"))
print(sorted(sys.modules), sorted(os.environ.keys() - {"PYTHONPATH", "PYTHONHASHSEED"}))
import added
"""
PACKAGES = "usr/local/lib/python3.11/dist-packages"
MARK = b"import os, sys; vars(sys).setdefault('marks', []).append((%d, os.getresuid()))\n"
COLD = {"PYTHONHASHSEED": "random"}

served = pytest.mark.parametrize("gvisor", ["gofer"], indirect=True)


@pytest.fixture(scope="module")
def copy(shape, tmp_path_factory):
    rootfs = tmp_path_factory.mktemp("like") / "rootfs"
    subprocess.run(["cp", "-a", "--reflink=auto", shape.image.rootfs, rootfs], check=True)
    (rootfs / PACKAGES / "added.py").touch()
    return replace(shape, shared=True, image=replace(shape.image, digest="like", rootfs=rootfs))


@pytest.fixture
def put(copy):
    """Changes a file of the copy, for one test."""

    def put(name, content):
        path = copy.image.rootfs / name
        if os.path.lexists(path):
            aside = path.rename(path.with_name("aside"))
            undo.callback(aside.replace, path)
            content = content(aside.read_bytes()) if callable(content) else content
        else:
            undo.callback(path.unlink)
        path.write_bytes(content)
        path.chmod(0o755)

    with ExitStack() as undo:
        yield put


def forks(sandbox):
    """Says whether two scripts had one interpreter, and holds both to what a new one shows."""
    first, second, cold = (say(sandbox, LOOK, env=env).split("\n") for env in ({}, {}, COLD))
    assert first[1:] == second[1:] == cold[1:]
    return first[0] == second[0]


def test_an_image_that_only_adds_packages_is_compared_once_and_forked(gvisor, copy, monkeypatch):
    monkeypatch.setattr(greeting, "greet", greet := Mock(wraps=greeting.greet))
    gvisor.start(copy)
    assert forks(gvisor.start(copy))
    assert [call.args[3] for call in greet.call_args_list] == [likeness.UNKNOWN, likeness.ALIKE]


@served
def test_what_site_finds_in_the_image_runs_once_and_as_the_action(gvisor, copy, put):
    put(f"{PACKAGES}/mark.pth", b"/opt\n" + MARK % 1)
    put("etc/python3.11/sitecustomize.py", MARK % 2)
    put(f"{PACKAGES}/usercustomize.py", MARK % 3)
    assert forks(sandbox := gvisor.start(copy))
    marks = [(number, (1000, 1000, 1000)) for number in (1, 2, 3)]
    assert say(sandbox, "import sys; print(sys.marks, sys.path[-2])") == f"{marks} /opt\n"


@served
def test_a_start_that_the_image_breaks_fails_as_it_does_cold(gvisor, copy, put):
    put(f"{PACKAGES}/leave.pth", b"import os; print('leaving'); os._exit(7)\n")
    outcome, sink = run(gvisor.start(copy), "print('never')")
    assert (outcome.exit_code, sink.streams["stdout"]) == (7, b"leaving\n")


DIFFERENCES = {
    "usr/bin/python3.11": lambda old: old.replace(b"Unknown option", b"unknown option"),
    "usr/local/bin/python3": b'#!/bin/sh\nexec /usr/bin/python3 -B "$@"\n',
    "usr/lib/python3.11/encodings/utf_8.py": lambda old: old + MARK % 1,
    "etc/localtime": lambda old: old.replace(b"UTC", b"XYZ"),
    "etc/ld.so.cache": lambda old: old.replace(b"gnu/libz.so.1", b"gnx/libz.so.1"),
    "usr/pyvenv.cfg": b"include-system-site-packages = true\n",
}


@served
@pytest.mark.parametrize(
    "name",
    [
        each if each.endswith("python3.11") else pytest.param(each, marks=pytest.mark.slow)
        for each in DIFFERENCES
    ],
)
def test_any_other_difference_gets_the_images_own_python(gvisor, copy, put, name):
    put(name, DIFFERENCES[name])
    assert not forks(gvisor.start(copy))


@served
@pytest.mark.slow
def test_so_does_another_dynamic_loader(gvisor, copy, put):
    """The program names it by a link, which no memory map shows."""
    loader = elf.read(f"{copy.image.rootfs}/usr/bin/python3.11").loader
    other = inside(copy.image.rootfs, loader).read_bytes() + b"\0"
    link = inside(copy.image.rootfs, os.path.dirname(loader)) / os.path.basename(loader)
    put(link, other)
    assert not forks(gvisor.start(copy))


@served
@pytest.mark.slow
def test_so_does_a_base_with_a_customisation_of_its_own(gvisor, copy, put, monkeypatch, tmp_path):
    """What it did in the agent's interpreter cannot be undone."""
    put(name := f"{PACKAGES}/usercustomize.py", MARK % 1)
    subprocess.run(["cp", "-al", copy.image.rootfs, rootfs := tmp_path / "base"], check=True)
    (rootfs / name).unlink()
    (rootfs / name).write_bytes(MARK % 2)
    base = replace(copy.image, digest="customised", rootfs=rootfs)
    monkeypatch.setattr(gvisor._images, "get", lambda _: base)
    assert not forks(gvisor.start(copy))


@served
def test_so_does_a_variable_that_python_reads_as_it_starts(gvisor, copy):
    env = (*copy.image.env, ("PYTHONOPTIMIZE", "1"))
    assert not forks(gvisor.start(replace(copy, image=replace(copy.image, env=env))))
