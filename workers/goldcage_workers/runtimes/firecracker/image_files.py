"""A VM's memory image: the files that its VMM writes in the jail, and the host's copies of them."""

import os
from pathlib import Path

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.firecracker.api import Deadline
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint
from goldcage_workers.runtimes.firecracker.disks import copy_sparsely
from goldcage_workers.runtimes.firecracker.jail import Jail

FILES = ("state", "memory", "scratch")
"""The scratch disk is among them, as the guest's memory holds that disk's state."""
MAX_STATE_BYTES = 8 << 20
"""A VM with 32 processors needs less than a tenth of this."""
_STATE, _MEMORY = "new-state", "new-memory"


class ImageFiles:
    """Has a VMM write memory images. What it writes is copied out, and never parsed or linked to.

    It writes to the same two files each time, as it could hold an old one open and fill it. With
    `diffs`, one of them starts as a copy of the memory that the VM was loaded from, and gets only
    the pages that have changed. Its holes would not say reliably which those are.
    """

    def __init__(self, jail: Jail, plan: Blueprint, *, diffs: bool) -> None:
        self._jail, self._plan, self._diffs = jail, plan, diffs
        self._memory = jail.root / _MEMORY

    def room_needed(self) -> int:
        """Gives the most disk that the next image can take, in the jail and outside it."""
        scratch, whole = _stored(self._jail.root / "scratch"), self._plan.memory_mb << 20
        if not self._diffs:
            return scratch + 2 * whole
        written = self._jail.enclosure.cgroup.resident_bytes()
        return scratch + 2 * min(whole, _stored(self._jail.root / "memory") + written)

    def prepare(self) -> None:
        """Does the slow work that needs no pause."""
        if self._diffs and not self._memory.exists():
            try:
                copy_sparsely(self._jail.root / "memory", self._memory, flush=True)
            except OSError:
                self._memory.unlink(missing_ok=True)
                raise

    def write(self, folder: Path, deadline: Deadline) -> None:
        """Saves a VM that is paused. Its memory is left in the jail for `finish`."""
        jail = self._jail
        # A diff that fails has forgotten which pages changed, so all later images are whole.
        diff, self._diffs = self._diffs, False
        try:
            with jail.lending(_STATE, _MEMORY):
                jail.api(deadline).put(
                    "/snapshot/create",
                    snapshot_type="Diff" if diff else "Full",
                    snapshot_path=_STATE,
                    mem_file_path=_MEMORY,
                )
            self._diffs = diff
            self._copy(_STATE, folder / "state", range(1, MAX_STATE_BYTES))
            self._copy("scratch", folder / "scratch", [self._plan.disk_mb << 20])
        except BaseException:
            self._clear()
            raise

    def finish(self, folder: Path) -> None:
        try:
            self._copy(_MEMORY, folder / "memory", [self._plan.memory_mb << 20])
        finally:
            self._clear()

    def _copy(self, name: str, target: Path, sizes: range | list[int]) -> None:
        source = self._jail.root / name
        if (size := source.stat().st_size) not in sizes:
            raise SandboxStartError(f"Firecracker left a {target.name} file of {size} bytes")
        copy_sparsely(source, target, size)
        target.chmod(0o444)

    def _clear(self) -> None:
        for name in [_STATE] if self._diffs else [_STATE, _MEMORY]:
            os.truncate(self._jail.root / name, 0)


def _stored(path: Path) -> int:
    return path.stat().st_blocks * 512
