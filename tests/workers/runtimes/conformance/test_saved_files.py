"""A session's files come out as layers, and go into another sandbox whole, on every runtime."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_workers.guest.paths import open_folder
from tests.support.waiting import WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.saved_files import Saved, listing
from tests.workers.support import Recorder

PRIVATE = "/work", "/home/sandbox", "/tmp", "/var/tmp", "/dev/shm"


@pytest.fixture
def saved(sandboxes, tmp_path):
    with Saved(sandboxes, tmp_path, {"disk_mb": 64}) as session:
        yield session


@shows(Feature.SESSIONS)
def test_every_kind_of_file_and_of_change_reaches_a_new_sandbox(saved):
    saved.shell("""
        set -e
        mkdir -p tree/deep empty swapped closed; echo a >tree/deep/a; echo in >swapped/in
        echo one >edited; echo gone >gone; echo h >hard; ln hard tree/hard; ln -s nowhere link
        echo x >$'odd \\n\\xff'; echo w >.wh.edited; mkfifo pipe; touch -d 1969-07-20 old
        echo secret >closed/file; chmod 0 closed/file closed; echo >setid; chmod 6750 setid
        head -c 900000 /dev/urandom | tee large >holed
        truncate -s 100M sparse; echo end >>sparse; echo >becomes-a-folder
        echo 1 | tee /tmp/t /var/tmp/t /dev/shm/t ~/t
    """)
    saved.shell("cd tree; export KEPT=yes", shell_name="main")
    assert len(saved.save()) < 2_000_000
    saved.shell("""
        set -e
        touch -r edited /tmp/t; echo two >edited; touch -r /tmp/t edited
        rm gone /dev/shm/t; mv swapped moved; ln -s moved swapped; rm link; mkdir link
        rm becomes-a-folder; mkdir becomes-a-folder; ln hard a-hard; echo more >>tree/hard
        dd if=/dev/zero of=holed bs=4096 seek=60 count=80 conv=notrunc; truncate -s 800000 holed
        chmod 700 empty; rm -r tree/deep
    """)
    assert len(saved.save()) < 600_000
    assert len(saved.chain) == 2
    with saved.copy() as copy:
        assert listing(copy, *PRIVATE) == listing(saved, *PRIVATE)
        assert copy.shell("chmod -R u+rx closed; cat closed/file") == "secret\n"
        assert copy.shell("echo $PWD $KEPT", shell_name="main") == "/work/tree yes\n"


@shows(Feature.SESSIONS, Feature.ROOT)
def test_roots_changes_to_the_image_are_carried_and_nothing_else_of_it(saved):
    saved.shell(
        """
        set -e
        useradd -u 500 app; mkdir /app; echo hard >/app/one; ln /app/one /opt/two
        chown 500:7 /app/one; chmod 2750 /app/one; rm /etc/debian_version; chmod 700 /opt
        rm -r /etc/pam.d; mkdir /etc/pam.d; echo new >/etc/pam.d/new; mv /etc/skel /etc/moved
        echo 10.1.2.3 db >>/etc/hosts; mkdir /run/goldcage /run/own; echo proxy >/run/goldcage/x
        """,
        user="root",
    )
    layer = saved.save()
    assert len(layer) < 100_000
    assert b"proxy\n" not in layer
    again = "rm /etc/issue /etc/pam.d/new; rm -r /etc/default; echo >/etc/default"
    saved.shell(again, user="root")
    assert len(saved.save()) < 10_000
    with saved.copy(user="app") as copy:
        assert copy.value("import os; os.getuid()", user="app") == "500"
        ours, theirs = (
            listing(each, "/etc", "/app", "/opt", "/run/own", user="root") for each in (copy, saved)
        )
        assert ours == theirs
        assert copy.shell("id -u; getent hosts db", user="app").split() == ["500", "10.1.2.3", "db"]


@shows(Feature.SESSIONS)
def test_writes_through_a_mapping_are_found(saved):
    saved.value("""
        import mmap, os, time
        def mapped(name):
            with open(name, "r+b") as file:
                return mmap.mmap(file.fileno(), 0)
        names = "kept", "closed", "reopened", "/dev/shm/closed", "untouched"
        for name in names:
            with open(name, "wb") as file:
                file.write(b"-" * 8192)
        kept, held = mapped("kept"), open("reopened", "r+b")
        kept[:1] = b"1"
        while time.time() < os.stat("untouched").st_ctime + 1.1:  # Younger ones are read anyway.
            time.sleep(0.05)
    """)
    saved.save()
    saved.save()
    saved.value("""
        import ctypes, select
        readers = ctypes.CDLL(None).inotify_init()
        assert ctypes.CDLL(None).inotify_add_watch(readers, b"untouched", 0x20) > 0  # IN_OPEN
        kept[:1] = b"2"
        for each in mapped("closed"), mapped("/dev/shm/closed"), mmap.mmap(held.fileno(), 0):
            with each:
                each[:1] = each[:1] and b"2"
    """)
    saved.save(keep=False)
    saved.save()
    assert saved.value("select.select([readers], [], [], 0)[0]") == "[]"
    with saved.copy() as copy:
        assert copy.shell("head -qc1 kept closed reopened /dev/shm/closed") == "2222"


@shows(Feature.SESSIONS)
def test_files_may_change_and_vanish_under_a_step_that_goes_on(saved):
    churn = """
        echo on
        until [ -e /tmp/stop ]; do
            mkdir -p d/e; head -c 2000000 /dev/urandom >d/e/f; ln -f d/e/f g; : >g; rm -r d
            ln -s g d; rm d; mkfifo d; rm d
        done
        echo off
    """
    begun = threading.Event()
    stopper = saved.start("shell", "echo on; read -r; touch /tmp/stop").hears("on")
    with ThreadPoolExecutor(1) as threads:
        step = threads.submit(saved.run, "shell", churn, Recorder(lambda _: begun.set()))
        assert begun.wait(WAIT)
        try:
            for _ in range(25):
                saved.save()
        finally:
            stopper.write(b"\n")
        assert (step.result().stdout, stopper.result().status) == ("on\noff\n", "succeeded")
    saved.save()
    with saved.copy() as copy:
        assert listing(copy, *PRIVATE) == listing(saved, *PRIVATE)


@shows(Feature.SESSIONS)
def test_the_agent_never_takes_a_link_for_a_folder(session):
    script = f"""import errno, os, stat\n{inspect.getsource(open_folder)}
os.symlink("/etc", link := f"/tmp/link-{{os.getpid()}}")
os.close(open_folder("/etc"))
open_folder(link)
"""
    step = session.run("command", args=["python3", "-c", script])
    assert "Too many levels of symbolic links" in step.stderr
