"""What a Wasm sandbox writes on the host: its scratch disk, and the code of its module."""

import os
from contextlib import suppress
from pathlib import Path

from goldcage_workers.runtimes.host.loop_disk import LoopDisk
from goldcage_workers.runtimes.wasm import jail


class WasmScratch(LoopDisk):
    """A scratch disk whose figures include the compiler's output, which lies beside it."""

    def __init__(self, folder: Path, size_mb: int) -> None:
        self._compiled = f"{folder}/{jail.ROOT}{jail.COMPILED}"
        super().__init__(folder, size_mb)

    def host_bytes(self) -> int:
        with suppress(FileNotFoundError):
            code = os.lstat(self._compiled)
            if code.st_nlink == 1:  # With more links, it is the cache's.
                return super().host_bytes() + code.st_blocks * 512
        return super().host_bytes()

    def last_write(self) -> float:
        with suppress(FileNotFoundError):
            return max(super().last_write(), os.lstat(self._compiled).st_mtime)
        return super().last_write()
