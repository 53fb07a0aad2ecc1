"""Random changes by root to an image's own files come back from layers, across a restore too."""

from contextlib import ExitStack

import pytest

from goldcage_workers.agent_link.saved_files import SavedFiles
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.saved_files import Saved, listing

SHAPE = {"disk_mb": 64}
AS_ROOT = {"user": "root", "cwd": "/"}
PLACES = "/etc/apt", "/etc/pam.d", "/etc/skel", "/usr/share/base-files", "/opt", "/tmp", "/dev/shm"
CHANGES = """
import os, random, shutil, sys
chance, places = random.Random(sys.argv[1]), sys.argv[2:]

def path():
    walks = (each for place in places for each in os.walk(place))
    found = [f"{at}/{name}" for at, folders, files in walks for name in folders + files]
    old = chance.choice(sorted(places + found))
    if os.path.islink(old) or chance.random() > 0.4:
        return old
    folder = old if os.path.isdir(old) else os.path.dirname(old)
    return f"{folder}/{chance.choice(['a', 'b', 'apt.conf.d', '.bashrc', 'su'])}"

def write(name):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW)
    os.pwrite(fd, chance.randbytes(chance.choice((1, 5000))), chance.choice((0, 7, 300_000)))
    os.close(fd)

for _ in range(10):
    try:
        chance.choice([
            *(write, write, os.mkdir, os.makedirs, os.unlink, os.rmdir),
            *[lambda name: os.rename(name, path())] * 2,
            *[lambda name: os.link(name, path(), follow_symlinks=False)] * 2,
            lambda name: shutil.rmtree(name) or os.mkdir(name),
            lambda name: os.symlink("nowhere", name),
            lambda name: os.lchown(name, chance.randrange(4), chance.randrange(4)),
            lambda name: os.utime(name, (5, chance.randrange(99)), follow_symlinks=False),
            lambda name: os.chmod(name, chance.choice((0o1777, 0o2755, 0o755))),
        ])(path())
    except OSError:
        pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_changes_to_the_image_are_restored(gvisor, tmp_path, seed):
    with ExitStack() as stack:
        session = saved = stack.enter_context(Saved(gvisor, tmp_path, SHAPE))
        for turn in range(1, 13):
            args = ["python3", "-c", CHANGES, f"{seed}.{turn}", *PLACES]
            assert session.run("command", args=args, **AS_ROOT).status == "succeeded"
            if turn % 3 == 1:  # Younger files and folders are read whatever their times say.
                session.shell("sleep 1.1", **AS_ROOT)
            saved.save(keep=turn % 4 > 0)
            if turn == 6:
                session = stack.enter_context(Copy(gvisor, checkpoint(saved, tmp_path), SHAPE))
                saved.files = SavedFiles(session.stepper, saved.shape, saved.chain)
            if turn % 6 == 0:
                with saved.copy() as copy:
                    assert listing(copy, *PLACES, **AS_ROOT) == listing(session, *PLACES, **AS_ROOT)
