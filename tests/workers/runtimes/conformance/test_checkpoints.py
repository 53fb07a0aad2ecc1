"""A memory image holds a whole sandbox, and each copy of it goes its own way."""

import shutil
import time
from textwrap import dedent

import pytest

from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.images.store import ImageStore
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping

PREPARE = """
    import mmap, os, socket, subprocess, time
    count = 1
    echo = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    listener = socket.create_server(("127.0.0.1", 0))
    near = socket.create_connection(listener.getsockname())
    far = listener.accept()[0]
    near.sendall(b"under way")
    unlinked = open("gone", "w+b", buffering=0)
    unlinked.write(b"....")
    mapped = mmap.mmap(unlinked.fileno(), 4)
    mapped[:] = b"kept"
    os.unlink("gone")
    open("/dev/shm/shared", "w").write("in memory")
"""
LOOK = """
    echo.stdin.write(b"alive")
    count += 1
    with open("log", "a") as log:
        log.write("x")
    held = echo.stdout.read(5), far.recv(99), os.pread(unlinked.fileno(), 9, 0)
    count, open("log").read(), open("/dev/shm/shared").read(), *held
"""
SEEN = "(2, 'x', 'in memory', b'alive', b'under way', b'kept')"


@shows(Feature.CHECKPOINTS)
def test_copies_have_all_that_the_parent_had_and_share_nothing_after(sandboxes, tmp_path):
    with Stepping(sandboxes) as parent:
        parent.value(dedent(PREPARE))
        parent.shell("rm /usr/bin/yes; echo changed >> /etc/passwd", user="root")
        saved = checkpoint(parent, tmp_path)
        assert parent.value(LOOK) == SEEN
        randoms = {parent.value("os.urandom(16)")}
    with Copy(sandboxes, saved) as first, Copy(sandboxes, saved) as second:
        shutil.rmtree(saved.folder)
        for copy in first, second:
            randoms.add(copy.value("os.urandom(16)"))
            assert copy.value(LOOK) == SEEN
            assert copy.shell("! [ -e /usr/bin/yes ] && tail -1 /etc/passwd") == "changed\n"
            before = time.time()
            assert before - 1 <= float(copy.value("time.time()")) <= time.time() + 1
        assert len(randoms) == 3
        again = checkpoint(first, tmp_path)
    with Copy(sandboxes, again) as grandchild:
        assert grandchild.value("count, open('log').read()") == "(2, 'x')"


@shows(Feature.CHECKPOINTS)
def test_a_full_sandbox_is_saved_and_its_copy_has_the_same_limits(sandboxes, tmp_path):
    shape = {"memory_mb": 128, "disk_mb": 32}
    with Stepping(sandboxes, shape) as parent:
        parent.value("held = b'x' * (105 << 20)")
        assert "No space left" in parent.run("shell", "yes > full").stderr
        size = parent.value("import os; os.path.getsize('full')")
        saved = checkpoint(parent, tmp_path)
        assert parent.value("len(held) >> 20") == "105"
    with Copy(sandboxes, saved, shape) as copy:
        assert copy.value("held.count(b'x') >> 20, os.path.getsize('full')") == f"(105, {size})"
        copy.value("os.unlink('full')")
        assert "No space left" in copy.run("shell", "head -c 64M /dev/zero > more").stderr
        assert copy.run("python", "os.unlink('more'); b'x' * (1 << 30)").status == "out_of_memory"
        assert copy.shell("echo on") == "on\n"


@shows(Feature.CHECKPOINTS, lacking=True)
def test_a_runtime_without_checkpoints_opens_no_memory_image(sandboxes, tmp_path):
    shape = Shape(image=ImageStore(sandboxes.settings.home).get("base"))
    with pytest.raises(SandboxStartError, match="restores no memory image"):
        sandboxes.restore(shape, tmp_path, {})
