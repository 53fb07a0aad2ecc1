"""Runs tasks at the level of the exchange, and looks for what a sandbox left on the host."""

from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.task import Task
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.processes import alive, stopped, those, with_pids
from tests.support.remains import remains
from tests.support.waiting import WAIT


class Recorder:
    def __init__(self, on_output=lambda data: None):
        self.events = []
        self.streams = {"stdout": b"", "stderr": b""}
        self.files = {}
        self.on_output = on_output

    def beginning(self):
        self.events.append("beginning")

    def output(self, stream, data):
        self.streams[stream] += data
        self.on_output(data)

    def ended(self):
        self.events.append("ended")

    def file(self, name, content):
        self.files[name] = b"".join(content)


def run(sandbox, source, kind="python", sink=None, **options):
    sink = sink or Recorder()
    task = Task(kind=kind, source=dedent(source).encode(), **{"timeout": WAIT, **options})
    return exchange.run(sandbox, task, sink), sink


def say(sandbox, source, kind="python", **options):
    """The output of a task that must succeed."""
    outcome, sink = run(sandbox, source, kind, **options)
    assert outcome.status == "succeeded", (outcome, sink.streams)
    return sink.streams["stdout"].decode()


class Footprint:
    """What one enclosure has on the host, noted while it exists."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.cgroup = Cgroup(self.folder.name)
        self.processes = with_pids(self.cgroup.pids())
        assert self.processes
        assert self.folder.is_dir()

    def remains(self):
        return [*alive(self.processes), *remains(self.folder.name, self.folder.parents[3])]


def kernels(processes):
    """Those that are gVisor's kernel."""
    return those(processes, lambda each: each.cmdline()[:1] == ["runsc-sandbox"])


def is_paused(sandbox):
    """Asks only gVisor's kernel, as each of its stubs also stops for a moment when it is made."""
    return bool(stopped(kernels(with_pids(sandbox.enclosure.cgroup.pids()))))


def slacks(sandbox):
    """How late the host may ring the timers of its threads."""
    found = set()
    for thread in sandbox.enclosure.cgroup.threads():
        with suppress(OSError):
            found.add(int(Path(f"/proc/{thread}/timerslack_ns").read_text()))
    return found
