"""The files that a supervisor finds in /run: its own code, a jail's first code, and bwrap."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from goldcage_workers.agent_link import bundle
from goldcage_workers.guest.hook import PACKAGE
from goldcage_workers.guest.jails import jailer
from goldcage_workers.runtimes.host.loop_disk import PATH

PLACE = "/run"
SUPERVISOR = f"{PLACE}/supervisor"

_HOST = f"{PLACE}/host"
_BOOT = f"""
from {PACKAGE}.boot import boot
from {PACKAGE}.jails.supervisor import Supervisor
boot({SUPERVISOR!r}, lambda: Supervisor)
"""


@dataclass(frozen=True)
class Kit:
    """Where a supervisor's files are, and how bwrap is run outside it and inside."""

    folder: Path
    bwrap: str
    """On the host."""
    inner_bwrap: list[str]
    """The command that runs its copy, where there is only the base image."""


def lay_out(folder: Path, bwrap: str) -> Kit:
    def here(path: str) -> Path:
        return folder / os.path.relpath(path, PLACE)

    for path in (SUPERVISOR, jailer.ENTRY_FOLDER, jailer.BASE, _HOST):
        here(path).mkdir(parents=True, exist_ok=True)
    (here(SUPERVISOR) / "sitecustomize.py").write_text(_BOOT)
    bundle.write(here(SUPERVISOR), "jails")
    bundle.write_jail_entry(here(jailer.ENTRY_FOLDER))
    shutil.copy(bwrap, here(_HOST) / "bwrap")
    command = [f"{_HOST}/bwrap"]
    for name, path in _libraries(bwrap):
        shutil.copy(path, here(_HOST) / os.path.basename(name))
        if name.startswith("/"):
            command[:0] = f"{_HOST}/{os.path.basename(name)}", "--library-path", _HOST
    return Kit(folder, bwrap, command)


def _libraries(program: str) -> list[tuple[str, str]]:
    """Each one's name and path. The loader's name is a path; a static program has none."""
    said = subprocess.run(
        ["ldd", program], env={"PATH": PATH}, stdin=subprocess.DEVNULL, capture_output=True
    ).stdout
    lines = re.findall(r"^\s*(?:(\S+) => )?(/\S+) \(", os.fsdecode(said), re.MULTILINE)
    return [(name or path, path) for name, path in lines]
