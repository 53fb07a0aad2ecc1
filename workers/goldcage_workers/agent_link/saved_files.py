"""Takes a session's changed files out as a chain of layers, and puts such a chain into another.

The layers come from a sandbox, so the host only bounds their size, and never reads them.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO

from goldcage_core.errors import GoldcageError
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.channel import Broken, Channel, printable
from goldcage_workers.agent_link.layer_calls import Requests
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.guest import protocol
from goldcage_workers.guest.session.saved_content import MAX_BLIND_BYTES
from goldcage_workers.guest.session.saved_format import MAX_DEPTH
from goldcage_workers.images.unpack import KEEP_FREE

FOLDER = "layers"
MAX_LAYERS = 64
"""A longer chain would slow a restore, so the next export is a whole one."""
PATIENCE = 300.0
"""Seconds that the sandbox may keep the host waiting in one call, and more for each byte."""

_SECONDS_A_BYTE = 1 / (1 << 20)
_SPARE_MB = 128
_PIECE = 1 << 20
_LOOK_EVERY = 16 << 20
_CAUSES = {
    errno.EFBIG: "they take over twice its disk and memory; remove some",
    errno.EMLINK: f"a folder lies over {MAX_DEPTH:,} deep; remove it",
    errno.EOVERFLOW: (
        f"its sparse files are over {MAX_BLIND_BYTES >> 30} GiB longer than its disk, and this "
        "runtime must read their holes; remove or shorten them"
    ),
    errno.ENOSPC: "they do not fit in this runtime's disk; open it at the risk that it had",
    errno.EBADMSG: "one of the layers is damaged",
    errno.EPROTONOSUPPORT: "a later release of Goldcage wrote them; upgrade this worker",
}


class FilesError(GoldcageError):
    """Raised when a session's files cannot be exported or applied. The session goes on."""


class SavedFiles:
    """One session's chain. `layers` are the names of the chain that its memory image had.

    Its calls wait for no step. Each raises `FilesError`, `OSError` if the host's disk is at fault,
    or `Broken` if the session has ended.
    """

    def __init__(self, stepper: Stepper, shape: Shape, layers: Sequence[str] = ()) -> None:
        self._stepper = stepper
        self._requests: Requests | None = None  # Compiling it is no cost of a session never saved.
        self._kept = self._exported = list(layers)
        # Padding may double a file, and a file that takes no room still has its records.
        self._most = (2 * (shape.disk_mb + shape.memory_mb) + _SPARE_MB) << 20

    def export(self, folder: Path) -> list[str]:
        """Writes the changes since the last kept export as a new file in `folder`.

        Returns the whole chain's names, relative to `folder`. The new one is the last.
        """
        name = f"{FOLDER}/{secrets.token_hex(8)}"
        (path := folder / name).parent.mkdir(exist_ok=True)
        self._exported = self._kept
        chain = self._kept if len(self._kept) < MAX_LAYERS else []
        try:
            number, at = self._export(path, chain[-1] if chain else "", name)
            if chain and number in (errno.ESTALE, errno.EFBIG):
                chain = []
                number, at = self._export(path, "", name)
            _check(number, at, "the session's files cannot be saved")
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self._exported = [*chain, name]
        return [*self._exported]

    def kept(self) -> None:
        """Has the next export add to the last one, whose save has been committed."""
        self._kept = self._exported

    def apply(self, folder: Path, layers: Sequence[str]) -> None:
        """Puts a chain into a session in which nothing has run. The next export is a whole one."""
        self._kept = self._exported = []
        for name in layers:
            with (folder / name).open("rb", buffering=0) as file:
                number, at = self._apply(file)
            _check(number, at, "the snapshot's files cannot be restored")

    def _export(self, path: Path, base: str, name: str) -> tuple[int, bytes]:
        with path.open("wb", buffering=_PIECE) as file:
            spool = _Spool(file, path.parent, self._most)
            with self._stepper.channel_beside() as channel:
                request = self._request(channel, "export", base, name, self._most)
                channel.send(request, channel.now() + PATIENCE)
                answer = _answer(channel, spool.write)
        if spool.fault:
            raise spool.fault
        return answer

    def _apply(self, file: IO[bytes]) -> tuple[int, bytes]:
        fault = None
        with self._stepper.channel_beside() as channel:
            channel.send(self._request(channel, "apply"), channel.now() + PATIENCE)
            pieces = iter(partial(file.read, exchange.PIECE), b"")
            try:
                for frames in exchange.data_frames(pieces, channel.number):
                    channel.send(frames, channel.now() + PATIENCE)
            except OSError as error:
                fault = error
            channel.post(protocol.LOADED)
            answer = _answer(channel, None)
        if fault:
            raise fault
        return answer

    def _request(self, channel: Channel, *call: str | int) -> bytes:
        self._requests = self._requests or Requests("SavedLayers")
        return self._requests.frame(channel.number, *call)


class _Spool:
    """Writes a layer to the host's disk. A fault there waits, as to raise would end the session."""

    def __init__(self, file: IO[bytes], folder: Path, most: int) -> None:
        self._file, self._folder, self._most = file, folder, most
        self._size = self._looked_at = 0
        self.fault: OSError | None = None

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._most:
            raise Broken("the sandbox sent more than its files could be")
        if self.fault:
            return
        try:
            if self._size - self._looked_at > _LOOK_EVERY:
                self._looked_at = self._size
                if shutil.disk_usage(self._folder).free < KEEP_FREE + _LOOK_EVERY:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._file.write(data)
        except OSError as error:
            self.fault = error


def _answer(channel: Channel, write: Callable[[bytes], None] | None) -> tuple[int, bytes]:
    patience = PATIENCE
    while True:
        began = channel.now()
        kind, payload = channel.receive(began + patience)
        patience += len(payload) * _SECONDS_A_BYTE - (channel.now() - began)
        if kind == protocol.DONE and payload:
            return payload[0], payload[1 : 1 + protocol.MAX_NAME_BYTES]
        if kind != protocol.DATA or not payload or not write:
            raise Broken("the sandbox broke the protocol")
        write(payload)


def _check(number: int, at: bytes, what: str) -> None:
    if number:
        where = f" (at {printable(at[:200])!r})" if at.strip(b"/") else ""
        raise FilesError(f"{what}{where}: {_CAUSES.get(number) or os.strerror(number)}")
