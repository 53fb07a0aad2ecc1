"""Sees from the host which actions really began, without asking the ledger or a worker.

Workers are given a `runsc` that has gVisor's kernel log each `rmdir` call to a file on the
host. An action made here starts by calling it on a path that holds its name.
"""

import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_workers.runtimes.gvisor import runsc
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.processes import mentioning, on_host
from tests.support.remains import is_frozen, remains
from tests.support.waiting import WAIT, until

POLICY = '[profiles.outside]\nhosts = ["api.example.com"]\n'
BROKEN = "the kernel refused to start it"

_RUNSC = """#!/bin/sh
case "$1" in --version | flags) exec {runsc} "$1" ;; esac
[ -e {folder}/broken ] && echo {broken} | tee -a {folder}/broken >&2 && exit 1
for sandbox; do :; done
exec {runsc} --strace --strace-syscalls=rmdir,unlinkat --debug-log={folder}/seen/$sandbox "$@"
"""
_PROLOGUE = """
import os, signal, time
signals = {{signal.SIGWINCH: "go", signal.SIGURG: "other"}}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
def told():
    return signals[signal.sigwait(signals)]
run = os.urandom(4).hex()
try:
    os.rmdir("/began/{name}/" + run)
except OSError:
    print(run)
"""
_MARK = re.compile(r" E (?:rmdir|unlinkat)\(.*?/began/([\w-]+)/([0-9a-f]{8})")


@dataclass(frozen=True)
class Run:
    """One time that an action began. `id` is the first line that it printed."""

    name: str
    id: str
    sandbox: str

    @property
    def alive(self):
        return bool(Cgroup(self.sandbox).pids())

    @property
    def suspended(self):
        return is_frozen(self.sandbox)

    def wrote(self, result):
        return result.stdout.startswith(f"{self.id}\n".encode())


def witnessed(name, code="", *, repeatable=True, **options):
    """An action that the witness sees begin. In `code`, `told()` waits for `Witness.tell`."""
    profile = None if repeatable else "outside"
    return Action.python(_PROLOGUE.format(name=name) + code, profile=profile, **options)


def held(name, code="", **options):
    """An action that runs until it is told to go on."""
    return witnessed(name, f"word = told()\n{code}", timeout=10 * WAIT, **options)


class Witness:
    """A home of its own for workers, so that all that is left in it is theirs."""

    def __init__(self):
        home = Settings.load().home
        self._runsc = runsc.find(home).path
        self.home = Path(tempfile.gettempdir(), f"goldcage-{secrets.token_hex(4)}")
        self._images = home / "images"
        self.env = {
            "GOLDCAGE_HOME": str(self.home),
            "GOLDCAGE_GVISOR_RUNSC": str(self.home / "runsc"),
            "GOLDCAGE_POLICY": str(self.home / "policy.toml"),
        }

    def __enter__(self):
        self.home.mkdir()
        (self.home / "seen").mkdir()
        (self.home / "images").symlink_to(self._images)
        (self.home / "policy.toml").write_text(POLICY)
        words = {"runsc": self._runsc, "folder": self.home, "broken": BROKEN}
        script = _RUNSC.format(**{name: shlex.quote(str(word)) for name, word in words.items()})
        (self.home / "runsc").write_text(script)
        (self.home / "runsc").chmod(0o755)
        return self

    def __exit__(self, *_):
        for sandbox in self.sandboxes():
            Cgroup(sandbox).remove()
        shutil.rmtree(self.home)

    def sandboxes(self):
        return [path.name for path in (self.home / "seen").iterdir()]

    def runs(self, name=None):
        return [
            Run(*mark, path.name)
            for path in (self.home / "seen").iterdir()
            for mark in _MARK.findall(path.read_text(errors="replace"))
            if name in (None, mark[0])
        ]

    def next_run(self, name, *earlier):
        """Waits until the action begins, other than in the `earlier` runs."""
        (run,) = until(lambda: set(self.runs(name)) - set(earlier), f"{name} to begin")
        return run

    def tell(self, run, word="go"):
        """Both signals are ignored by default, so only the action notices."""
        (enclosure,) = self.home.glob(f"run/gvisor/*/{run.sandbox}")
        signal = {"go": "WINCH", "other": "URG"}[word]
        command = [self._runsc, f"--root={enclosure}/state", "kill", "--all", run.sandbox, signal]
        done = subprocess.run(command, capture_output=True, text=True, timeout=WAIT)
        # The action may end, and its sandbox with it, before runsc hears its answer.
        if done.returncode:
            until(lambda: not run.alive, f"the action to hear {word!r}: {done.stderr}")

    def allow(self, port):
        """Lets actions that are unsafe to repeat reach the test's own server."""
        (self.home / "policy.toml").write_text(
            POLICY.replace("api.example.com", f"127.0.0.1:{port}")
        )

    def break_runtime(self, broken=True):
        flag = self.home / "broken"
        flag.touch() if broken else flag.unlink()

    def refusals(self):
        """How many sandboxes the broken runtime has been asked for."""
        return (self.home / "broken").read_text().count(BROKEN)

    def remains(self):
        """All that sandboxes of this home have on the host now."""
        # A sandbox that never started has a folder, though the witness has not seen it.
        names = {*self.sandboxes(), *(path.name for path in self.home.glob("run/*/*/*/"))}
        return [
            *(left for name in names for left in remains(name, self.home)),
            *(f"folder {path}" for path in self.home.glob("run/*/*")),
            *(f"process {each.pid}" for each in mentioning(on_host(), f"{self.home}/run")),
        ]
