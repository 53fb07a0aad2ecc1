"""Brings what an action made to this host: its streams, and its files."""

import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path, PurePosixPath

from goldcage_core.contract.result import Files, LogChunk, Result, archive_name
from goldcage_core.errors import GoldcageError, HostError
from goldcage_infra.terminal import inert, notice

_SKIPPED_SHOWN = 5
_LEFT_OUT_SHOWN = 20


def relay(chunks: Iterable[LogChunk], on_gap: Callable[[int], None] | None = None) -> set[int]:
    """Writes each chunk to the stream it came from: exactly, except to a terminal.

    Gives the attempts that wrote to standard output. With `on_gap`, a gap is told of in its place.
    """
    attempt, wrote = None, set()
    for chunk in chunks:
        if attempt not in (None, chunk.attempt):
            notice(f"attempt {chunk.attempt} begins")
        attempt = chunk.attempt
        if on_gap and chunk.dropped:
            tell_of_gap(chunk.stream, chunk.dropped)
            on_gap(chunk.dropped)
        if chunk.stream == "stdout":
            wrote.add(attempt)
        if stream := sys.stdout if chunk.stream == "stdout" else sys.stderr:
            stream.buffer.write(spelt_out(chunk.data) if stream.isatty() else chunk.data)
            stream.buffer.flush()
    return wrote


def spelt_out(data: bytes) -> bytes:
    """Gives output as a terminal may be shown it. Only a carriage return still acts."""
    lines = data.decode(errors="backslashreplace").split("\r")
    return "\r".join(map(inert, lines)).encode()


def to_terminal() -> bool:
    return bool(sys.stdout and sys.stdout.isatty())


def check_written_once(wrote: set[int], result: Result) -> None:
    """Raises if an attempt before the last is among those that `wrote` to standard output."""
    if wrote and min(wrote) < len(result.attempts):
        raise GoldcageError(
            f"it ran again, ending {result.status}, so standard output holds a part twice; "
            f"`goldcage jobs logs {result.job_id}` gives the last attempt's"
        )


def tell_of_cuts(result: Result) -> bool:
    """Says what was dropped from each stream. Gives whether both are whole."""
    if result.truncated:
        cuts = "; ".join(f"{name}: {cut}" for name, cut in result.cuts.items())
        notice(
            f"{cuts or 'the output was cut'}; raise --max-output if the policy allows more, "
            "or write it to a file and name that with -o"
        )
    return not result.truncated


def tell_of_gap(stream: str, size: int) -> None:
    notice(f"{stream}: {size:,} bytes were dropped before this command could read them")


def tell_of_missing_files(result: Result) -> bool:
    """Says which files did not come back. Gives whether all that were asked for did."""
    for name, fault in result.file_errors.items():
        notice(f"output {name}: {fault}")
    if skipped := result.skipped_files:
        shown = ", ".join(skipped[:_SKIPPED_SHOWN]) + (
            " and more" * (len(skipped) > _SKIPPED_SHOWN)
        )
        notice(f"a wildcard passed over {shown}; -o FOLDER brings all that a folder holds")
    return not result.file_errors


def check_folder(folder: Path) -> None:
    """Finds out before an action runs, not after, that its files would have nowhere to go."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HostError(f"cannot make {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise HostError(f"cannot write in {folder}; name another folder with --output-dir")


def tell_what_is_left_out(left_out: Mapping[str, str], folder: Path) -> None:
    for name, reason in islice(left_out.items(), _LEFT_OUT_SHOWN):
        notice(f"left out {folder / name}: {reason}")
    if len(left_out) > _LEFT_OUT_SHOWN:
        notice(f"left out {len(left_out) - _LEFT_OUT_SHOWN:,} more")


def save(files: Files, folder: Path, whole: Iterable[str] = ()) -> bool:
    """Writes each file under `folder`, whole or not at all. Says whether all were written.

    `whole` names the action's `output_folders`. What is unsafe in one is told of, and no failure.
    """
    saved, archives = True, {archive_name(name): name for name in whole}
    for name in files:
        try:
            if name in archives:
                name = archives[name]
                target = _inside(folder.resolve(), name, name)
                tell_what_is_left_out(files.save_folder(name, target), folder / name)
            else:
                _save_one(files, name, folder.resolve())
        except (OSError, ValueError) as error:
            notice(f"cannot save {name}: {getattr(error, 'strerror', None) or error}")
            saved = False
    return saved


def _inside(folder: Path, name: str, written_in: str) -> Path:
    """Gives the place of `name`, unless the folder that is written in leads outside `folder`."""
    if ".." in PurePosixPath(name).parts or not (folder / written_in).resolve().is_relative_to(
        folder
    ):
        raise ValueError(f"it would land outside {folder}")
    return folder / name


def _save_one(files: Files, name: str, folder: Path) -> None:
    target = _inside(folder, name, os.path.dirname(name))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".goldcage-{secrets.token_hex(8)}")
    try:
        files.save(name, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
