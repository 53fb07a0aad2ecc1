"""Looks for what a sandbox has on the host. It goes by the sandbox's id, and so sees no other."""

from contextlib import suppress
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_workers.runtimes.host.cgroups import Cgroup, recorded_parents
from tests.support.processes import mentioning, on_host


def remains(sandbox_id, home=None):
    """A line for each cgroup, folder, process, mount and loop device of the sandbox's."""
    home = home or Settings.load().home
    folders = list(home.glob(f"run/*/*/{sandbox_id}"))
    cgroup = Cgroup(sandbox_id, recorded_parents(folders[0].parent) if folders else None)
    found = [f"cgroup {path}" for path in cgroup.paths.values() if path.exists()]
    found += [f"folder {path}" for path in folders]
    found += [f"process {each.pid} of {sandbox_id}" for each in mentioning(on_host(), sandbox_id)]
    for table in (Path("/proc/self/mounts"), *Path("/sys/block").glob("loop*/loop/backing_file")):
        with suppress(OSError):  # Another test's loop device may go meanwhile.
            lines = table.read_text().splitlines()
            found += [f"mount {line}" for line in lines if sandbox_id in line]
    return found


def is_frozen(sandbox_id):
    cgroup = Cgroup(sandbox_id)
    if cgroup.version == 1:
        return (cgroup.paths["freezer"] / "freezer.state").read_text() == "FROZEN\n"
    return "frozen 1" in (cgroup.paths["pids"] / "cgroup.events").read_text()
