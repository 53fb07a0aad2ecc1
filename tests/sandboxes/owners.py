"""Starts `owner` processes, for tests to kill or freeze."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from goldcage_workers.sandboxes import warden
from goldcage_workers.sandboxes.cells import Cells
from tests.sandboxes.support import Footprint
from tests.support.processes import child, wait_until_gone
from tests.support.waiting import until


class Owner:
    def __init__(self, kind, home):
        self.home = home
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.sandboxes.owner", kind, home],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.footprint = Footprint(self.process.stdout.readline().strip())

    def warden(self):
        return child(self.process, warden.__name__)

    def hold(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "held\n"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_warden(self):
        process = self.warden()
        process.kill()
        wait_until_gone([process])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()
        folder = self.footprint.folder.parent
        until(lambda: Cells(self.home, "gvisor").sweep() or not folder.exists())
