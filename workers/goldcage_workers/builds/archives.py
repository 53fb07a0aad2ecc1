"""Unpacks a build's tar archives on the host: its context, its layers, and what ADD names.

All are hostile. `images.unpack` places each entry, and follows links only as the image would.
"""

import bz2
import gzip
import lzma
import os
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from io import BufferedReader, FileIO
from pathlib import Path

from goldcage_core.errors import GoldcageError
from goldcage_core.explain import quote
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.files import ENTRY_BYTES, discard, make_folder, trace
from goldcage_workers.images.unpack import MAX_ENTRIES, place

PIECE = 1 << 20
MAX_HEADER_BYTES = 16 << 10

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_XZ_MEMORY = 128 << 20
_DAMAGE = (tarfile.TarError, OSError, EOFError, OverflowError, zlib.error, lzma.LZMAError)


def apply_layer(layer: Path, root: Path, workspace: Workspace) -> None:
    """Adds a layer to the tree at `root`. Its whiteouts remove only what was there before."""
    with _entries(layer) as entries:
        for _, entry in entries:
            workspace.take(0)
            if _is_whiteout(entry):
                _white_out(root, entry.name)
    _extract(layer, root, workspace, whiteouts=True)


def unpacked(archive: Path, workspace: Workspace, *, owners: bool = True) -> Path:
    """Gives a new folder with the files of a tar archive, which may be compressed.

    Without `owners`, they are all root's.
    """
    make_folder(root := workspace.new("files"))
    if not _compression(archive):
        _extract(archive, root, workspace, owners=owners)
        return root
    plain = workspace.new("archive")
    with _explained(), plain.open("xb") as file:
        for data in _pieces(archive):
            workspace.take(len(data))
            file.write(data)
    _extract(plain, root, workspace, owners=owners)
    plain.unlink()
    return root


def is_archive(path: Path) -> bool:
    """Goes by the content, as Docker does, and not by the name."""
    try:
        head = next(_pieces(path), b"")[: tarfile.BLOCKSIZE]
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except _DAMAGE:
        return False
    return True


def _extract(
    path: Path, root: Path, workspace: Workspace, *, whiteouts: bool = False, owners: bool = True
) -> None:
    with _entries(path) as entries:
        for archive, entry in entries:
            workspace.take(entry.size + ENTRY_BYTES)
            if not owners:
                entry.uid = entry.gid = 0
            if not (whiteouts and _is_whiteout(entry)):
                try:
                    place(archive, entry, root)
                except (*_DAMAGE, ValueError) as error:
                    raise ValueError(f"cannot unpack {quote(entry.name)}: {_why(error)}") from None


def _is_whiteout(entry: tarfile.TarInfo) -> bool:
    return posixpath.basename(entry.name).startswith(_WHITEOUT)


def _white_out(root: Path, marker: str) -> None:
    above, name = posixpath.split(marker)
    if name.removeprefix(_WHITEOUT) in ("", ".", ".."):
        raise ValueError(f"a layer's {quote(marker)} names no file; rename it")
    where, links = trace(root, above)
    # The layer replaces such a link with a folder, and what the link led to must stay.
    if not links and (folder := Path(f"{root}{where}")).is_dir():
        for each in os.listdir(folder) if name == _OPAQUE else [name.removeprefix(_WHITEOUT)]:
            discard(folder / each)


class _Metered(BufferedReader):
    """A file that bounds what is read as headers, which `tarfile` would hold whole."""

    allowance: int | None = MAX_HEADER_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        if self.allowance is not None:
            if size is None or not 0 <= size <= self.allowance:
                raise tarfile.TarError(f"a header is over {MAX_HEADER_BYTES >> 10} KiB")
            self.allowance -= size
        return super().read(size)


@contextmanager
def _entries(path: Path) -> Iterator[Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]]:
    def each() -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        if not file.peek(1):
            return
        archive = tarfile.TarFile(fileobj=file)
        for _ in range(MAX_ENTRIES + 1):
            if (entry := archive.next()) is None:
                # `tarfile` takes a damaged header for the end.
                if os.pread(file.fileno(), tarfile.BLOCKSIZE, archive.offset).strip(b"\0"):
                    raise tarfile.TarError("a header is damaged")
                return
            if entry.size < 0:
                raise tarfile.TarError("a size is negative")
            # Or it would remember every entry, and every global header.
            vars(archive)["members"].clear()
            archive.pax_headers = {}
            file.allowance = None
            yield archive, entry
            file.allowance = MAX_HEADER_BYTES
        raise ValueError(f"an archive has over {MAX_ENTRIES:,} files; make it smaller")

    with _explained(), closing(_Metered(FileIO(path))) as file:
        yield each()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, IndexError) as error:
        if isinstance(error, GoldcageError):  # The site's, some of which are also an `OSError`.
            raise
        raise ValueError(f"cannot read a tar archive: {_why(error)}; make it again") from None


def _why(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).partition("\n")[0][:200]


def _compression(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(10)
    if head.startswith(b"BZh") and head.endswith(b"1AY&SY"):
        return "bzip2"
    return {b"\x1f\x8b\x08": "gzip", b"\xfd7z": "xz"}.get(head[:3])


def _pieces(path: Path) -> Iterator[bytes]:
    if (kind := _compression(path)) == "xz":
        yield from _xz_pieces(path)
        return
    with gzip.open(path) if kind == "gzip" else bz2.open(path) if kind else path.open("rb") as file:
        yield from iter(partial(file.read, PIECE), b"")


def _xz_pieces(path: Path) -> Iterator[bytes]:
    """`lzma.open` would let the file say how much memory it takes."""
    with path.open("rb") as file:
        data = file.read(PIECE)
        while data.strip(b"\0"):
            stream = lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY)
            yield stream.decompress(data.lstrip(b"\0"), PIECE)
            while not stream.eof:
                if (
                    not (data := file.read(PIECE) if stream.needs_input else b"")
                    and stream.needs_input
                ):
                    raise EOFError("it is cut short")
                yield stream.decompress(data, PIECE)
            data = stream.unused_data + file.read(PIECE if len(stream.unused_data) < PIECE else 0)
