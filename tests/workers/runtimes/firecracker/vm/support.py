"""Running an action in a VM without a fleet, and finding its process on the host."""

from pathlib import Path

from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.task import Task
from tests.support.processes import named, with_pids
from tests.support.remains import is_frozen
from tests.support.waiting import WAIT


class Run:
    """An action's outcome and output. `on_output` is called once, when it first writes."""

    def __init__(self, vm, source, kind="shell", on_output=None, timeout=WAIT, **options):
        self.text, self.files, self._on_output = "", {}, on_output
        task = Task(kind=kind, source=source.encode(), timeout=timeout, **options)
        self.outcome = exchange.run(vm, task, self)
        self.status = self.outcome.status

    def beginning(self):
        pass

    def output(self, stream, data):
        first, self.text = not self.text, self.text + data.decode(errors="replace")
        if first and self._on_output:
            self._on_output()

    def ended(self):
        pass

    def file(self, name, content):
        self.files[name] = b"".join(content)


def vmm_of(vm):
    """The jailed Firecracker process. Some kernels put a thread of KVM's in the cgroup too."""
    (process,) = named(with_pids(vm.enclosure.cgroup.pids()), "firecracker")
    return process


def is_suspended(vm):
    """That thread of KVM's never freezes, so cgroup v2 may not report the VM as frozen."""
    waits = {each.read_text() for each in Path(f"/proc/{vmm_of(vm).pid}/task").glob("*/wchan")}
    return is_frozen(vm.id) or waits <= {"get_signal", "do_freezer_trap"}
