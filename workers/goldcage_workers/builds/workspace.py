"""A build's folder on the host, with the bounds on what it may write and run there."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.images.unpack import KEEP_FREE, MAX_BYTES
from goldcage_workers.runtimes.host.host_disk import TIMES_WHAT_IS_LEFT

_LOOK_EVERY = 16 << 20
_TICK = 0.1
_MAX_COMPLAINT = 500


class ToolFailed(ValueError):
    """Raised with the last words of one of the host's tools."""


class Workspace:
    """Gives out paths in `folder`, and counts what is written there. `check` raises to stop it."""

    def __init__(self, folder: Path, check: Callable[[], None]) -> None:
        self._folder, self._check = folder, check
        self._numbers = itertools.count()
        self._written = self._looked_at = 0

    def new(self, kind: str) -> Path:
        return self._folder / f"{kind}-{next(self._numbers)}"

    def take(self, size: int) -> None:
        """Counts bytes that are about to be written. Raises if they may not be, or it must stop."""
        self._check()
        self._written += size
        if self._written > MAX_BYTES:
            raise ValueError(f"the build has written over {MAX_BYTES >> 30} GiB; make it smaller")
        if self._written - self._looked_at >= _LOOK_EVERY:
            self._looked_at = self._written
            self._need(size)

    def run(self, argv: Sequence[str], watch: Callable[[], object] = lambda: None) -> bytes:
        """Runs one of the host's tools, and gives what it printed.

        The tool is killed if `watch` raises, the disk runs low, or the build or the worker ends.
        """
        if not shutil.which(argv[0]):
            raise HostError(f"this worker has no {argv[0]}; run `sudo goldcage setup` on it")
        folder = self._folder
        with (
            tempfile.TemporaryFile(dir=folder) as out,
            tempfile.TemporaryFile(dir=folder) as errors,
            subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *argv],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                env=os.environ | {"TMPDIR": str(folder)},
                start_new_session=True,
            ) as tool,
        ):
            try:
                while tool.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        tool.wait(_TICK)
                    self._check()
                    self._need(0)
                    watch()
            finally:
                tool.kill()
            if tool.returncode:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _MAX_COMPLAINT))
                raise ToolFailed(printable(errors.read().strip().rpartition(b"\n")[2]))
            out.seek(0)
            return out.read()

    def copy_of(self, rootfs: Path) -> Path:
        """Copies a tree. Hard links would be quicker, but running sandboxes would see them made."""
        self.take(int(self.run(["du", "-sB1", str(rootfs)]).split()[0]))
        copy = self.new("rootfs")
        self.run(["cp", "-a", "--reflink=auto", str(rootfs), str(copy)])
        return copy

    def _need(self, size: int) -> None:
        """Holds a build to a sandbox's share of the disk, so that other jobs keep some room."""
        left = shutil.disk_usage(self._folder).free - size
        if left < max(KEEP_FREE, self._written / TIMES_WHAT_IS_LEFT):
            raise ValueError(
                "the build does not fit on the worker's disk; make it smaller, "
                "or ask the operator to free some"
            )
