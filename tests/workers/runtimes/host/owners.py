"""Starts `owner` processes, for tests to kill or freeze."""

import subprocess
import sys
from contextlib import suppress

from goldcage_workers.runtimes.host import watchdog
from goldcage_workers.runtimes.host.enclosures import Enclosures
from tests.support.paths import CHECKOUT
from tests.support.processes import child, wait_until_gone
from tests.support.waiting import until
from tests.workers.support import Footprint


class Owner:
    def __init__(self, kind, home):
        self.home = home
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.workers.runtimes.host.owner", kind, home],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.footprint = Footprint(self.process.stdout.readline().strip())

    def watchdog(self):
        return child(self.process, watchdog.__name__)

    def hold(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "held\n"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_watchdog(self):
        process = self.watchdog()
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
        until(lambda: Enclosures(self.home, "gvisor").sweep() or not folder.exists())
