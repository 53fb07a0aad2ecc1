"""Brings what an action made to this host: its streams, and its files."""

import os
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from goldcage_core.contract.result import Files, LogChunk
from goldcage_core.errors import HostError
from goldcage_infra.terminal import inert, notice


def relay(chunks: Iterable[LogChunk]) -> set[int]:
    """Writes each chunk to the stream it came from: exactly, except to a terminal.

    Gives the attempts that wrote to standard output.
    """
    attempt, wrote = None, set()
    for chunk in chunks:
        if attempt not in (None, chunk.attempt):
            notice(f"attempt {chunk.attempt} begins")
        attempt = chunk.attempt
        if chunk.stream == "stdout":
            wrote.add(attempt)
        if stream := sys.stdout if chunk.stream == "stdout" else sys.stderr:
            data = chunk.data
            if stream.isatty():
                lines = data.decode(errors="backslashreplace").split("\r")
                data = "\r".join(map(inert, lines)).encode()
            stream.buffer.write(data)
            stream.buffer.flush()
    return wrote


def check_folder(folder: Path) -> None:
    """Finds out before an action runs, not after, that its files would have nowhere to go."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(f"cannot make {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise HostError(f"cannot write in {folder}; name another folder with --output-dir")


def save(files: Files, folder: Path) -> bool:
    """Writes each file under `folder`, whole or not at all. Says whether all were written."""
    saved = True
    for name in files:
        try:
            _save_one(files, name, folder.resolve())
        except (OSError, ValueError) as error:
            notice(f"cannot save {name}: {getattr(error, 'strerror', None) or error}")
            saved = False
    return saved


def _save_one(files: Files, name: str, folder: Path) -> None:
    target = folder / name
    if ".." in PurePosixPath(name).parts or not target.parent.resolve().is_relative_to(folder):
        raise ValueError(f"it would land outside {folder}")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".goldcage-{secrets.token_hex(8)}")
    try:
        files.save(name, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
