"""The store of an embedded fleet: by default, a folder that only the fleet's owner can open."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from goldcage_core.config.embedded import BATCHES, DEV, socket_of, store_note, stores_in
from goldcage_infra.host import owner


@contextmanager
def default(home: Path, name: str) -> Iterator[str]:
    """Makes the store, and keeps `clear` from it meanwhile."""
    stores = stores_in(home)
    stores.mkdir(parents=True, exist_ok=True)
    stores.chmod(0o711)
    with ExitStack() as stack:
        with _locked(stores):
            (stores / name).mkdir(0o700, exist_ok=True)
            stack.enter_context(_locked(stores / name))
        _hand_over(stores / name)
        yield str(stores / name)


@contextmanager
def announced(name: str, store: str) -> Iterator[None]:
    """Tells the fleet's clients and children which store it has."""
    note = store_note(name)
    new = note.with_suffix(".new")
    new.write_bytes(os.fsencode(store))
    new.chmod(0o644)  # The store's own mode keeps others out.
    new.replace(note)
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def clear(home: Path) -> None:
    """Removes the default stores of fleets that forget their jobs and have ended."""
    with ExitStack() as stack, suppress(FileNotFoundError):
        ended = []
        # Under this lock, none is caught between being made and being held.
        with _locked(stores := stores_in(home)):
            for folder in stores.iterdir():
                if folder.name not in (DEV, BATCHES) and folder.is_dir():
                    with suppress(BlockingIOError, FileNotFoundError):
                        stack.enter_context(_locked(folder, fcntl.LOCK_NB))
                        ended.append(folder)
        for folder in ended:
            store_note(folder.name).unlink(missing_ok=True)
            socket_of(folder.name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def _hand_over(top: Path) -> None:
    """The store follows the socket to whoever ran sudo this time."""
    if top.stat().st_uid == (user := owner()):
        return
    # The top goes last, so that work that was cut short is done again.
    for _, folders, files, descriptor in os.fwalk(top):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                os.chown(name, user, -1, dir_fd=descriptor, follow_symlinks=False)
    os.chown(top, user, -1)
