"""A watch at its limits, on this host's inotify. The conformance suite has its events."""

import errno
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from goldcage_core.contract.file_events import EventDecoder
from tests.support.waiting import WAIT

PROGRAM = """
import os, sys
from goldcage_workers.guest.session import watcher
watcher.MAX_FOLDERS = 4
watcher.main(os.fsencode(sys.argv[1]), True)
"""


@contextmanager
def watching(folder):
    command = [sys.executable, "-c", PROGRAM, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        decoder = EventDecoder()

        def until(kind=None, path=None):
            seen = []
            while (kind, path) not in seen if kind else not decoder.ready:
                assert select.select([process.stdout], [], [], WAIT)[0], seen
                data = process.stdout.read(1 << 16)
                assert data, process.wait(WAIT)
                seen += [(each.kind, each.path) for each in decoder.feed(data)]

        try:
            yield process, until
        finally:
            process.kill()


def test_what_the_kernel_dropped_is_an_overflow_and_new_folders_are_still_found(tmp_path):
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with watching(tmp_path) as (process, until):
        until()
        process.send_signal(signal.SIGSTOP)
        with open(tmp_path / "a", "wb", 0) as one, open(tmp_path / "b", "wb", 0) as other:
            for _ in range(most):
                one.write(b"x")
                other.write(b"x")
        (tmp_path / "late").mkdir()
        process.send_signal(signal.SIGCONT)
        until("overflow", ".")
        (tmp_path / "late/file").touch()
        until("create", "late/file")


def test_too_many_folders_are_an_overflow_or_at_the_start_an_error(tmp_path):
    (tmp_path / "a/b/c").mkdir(parents=True)
    with watching(tmp_path) as (process, until):
        until()
        (tmp_path / "a/b/c/d").mkdir()
        until("overflow", ".")
    with watching(tmp_path) as (process, until):
        assert process.wait(WAIT) == errno.ENOSPC
