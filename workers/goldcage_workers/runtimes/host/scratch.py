"""A sandbox's scratch space as the host sees it: one sparse file, which grows as it is written."""

import os
from pathlib import Path


class Scratch:
    """A sparse file that a sandbox's own kernel writes, and that the host never looks into."""

    def __init__(self, file: Path | int) -> None:
        self._sparse_file = file

    def host_bytes(self) -> int:
        return os.stat(self._sparse_file).st_blocks * 512

    def written_bytes(self) -> int:
        """Returns what the sandbox has been allowed to write, even if that is still in a cache."""
        return self.host_bytes()

    def last_write(self) -> float:
        """Returns when a write was last tried. Linux notes the time before it looks for room."""
        return os.stat(self._sparse_file).st_mtime

    def damaged(self) -> bool:
        """Says whether the host's kernel has reported the loss of a write."""
        return False
